package vault_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// forward passes requests on to the server, as a Vault Proxy would.
func (s server) forward(t *testing.T) http.Handler {
	t.Helper()
	target, err := url.Parse(s.URL)
	rig.Must(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{TLSClientConfig: s.API().TLS}
	// net/http closes a request's body once the answer begins. If the proxy has yet
	// to read the end of it, that breaks its connection, so the body is read first.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // if the read fails, Vault rejects the truncated body
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	})
}

// proxy returns a plain HTTP address for the server, and calls observe with each request before forwarding it.
func (s server) proxy(t *testing.T, observe func(*http.Request)) string {
	t.Helper()
	forward := s.forward(t)
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		observe(r)
		forward.ServeHTTP(w, r)
	})
}

func serve(t *testing.T, handler http.HandlerFunc) string {
	t.Helper()
	fake := httptest.NewServer(handler)
	t.Cleanup(fake.Close)
	return fake.URL
}

func (s server) rateLimit(t *testing.T) {
	auth, _ := s.appRole(t, "limited", conformance.Node, "pki")
	s.Write(t, "sys/quotas/config", rig.Fields{"enable_rate_limit_response_headers": true})
	s.Write(t, "sys/quotas/rate-limit/limited", rig.Fields{"path": "auth/limited/", "rate": 1, "interval": "1h"})
	rig.Must(t, s.try(t, s.issuer(auth), conformance.Node))
	err := s.try(t, s.issuer(auth), conformance.Node)
	rig.Fails(t, err, "rate-limited; try again in ")
	if wait, ok := errors.AsType[*issuer.RetryAfterError](err); !ok || wait.After <= 0 {
		t.Fatalf("no time to wait in %#v", err)
	}
}

func TestSealed(t *testing.T) {
	t.Parallel()
	s := startServer(t)
	auth, _ := s.appRole(t, "node", conformance.Node, "pki")
	s.Write(t, "sys/seal", nil)
	rig.Fails(t, s.try(t, s.issuer(auth), conformance.Node), s.URL, "sealed", "until an operator unseals it")
	s.Unseal(t)
	rig.Must(t, s.try(t, s.issuer(auth), conformance.Node))
}

// namespace uses a proxy, because only Vault Enterprise has namespaces.
func (s server) namespace(t *testing.T) {
	auth, _ := s.appRole(t, "tenant", conformance.Node, "pki")
	var seen rig.Buffer
	i := s.issuer(auth)
	i.Namespace = "team/a"
	i.Address = s.proxy(t, func(r *http.Request) {
		fmt.Fprintln(&seen, r.Header.Get("X-Vault-Namespace"), r.URL.Path)
		r.Header.Del("X-Vault-Namespace")
	})
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Equal(t, seen.String(), "team/a /v1/auth/tenant/login\nteam/a /v1/pki/sign/healthcert-health\nteam/a /v1/auth/token/revoke-self\n")
}

func (s server) unixSocket(t *testing.T) {
	auth, _ := s.appRole(t, "socket", conformance.Node, "pki")
	socket := filepath.Join(rig.Dir(t), "vault.sock")
	listener, err := net.Listen("unix", socket)
	rig.Must(t, err)
	proxy := &httptest.Server{Listener: listener, Config: &http.Server{Handler: s.forward(t)}}
	proxy.Start()
	defer proxy.Close()
	rig.Must(t, s.try(t, vault.Issuer{Address: "unix://" + socket, Auth: auth}, conformance.Node))
}

// redirects has a standby point first at a leader that is gone, and then at the live one.
func (s server) redirects(t *testing.T) {
	auth, _ := s.appRole(t, "standby", conformance.Node, "pki")
	dead := "https://" + rig.Addr(t)
	var asked atomic.Int32
	i := s.issuer(auth)
	i.Address = serve(t, func(w http.ResponseWriter, r *http.Request) {
		leader := s.URL
		if asked.Add(1) == 1 {
			leader = dead
		}
		http.Redirect(w, r, leader+r.URL.Path, http.StatusTemporaryRedirect)
	})
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Equal(t, asked.Load(), 4)
	s.leavesNoToken(t, "standby")

	var inTheClear atomic.Int32
	plain := s.proxy(t, func(*http.Request) { inTheClear.Add(1) })
	i.Address, i.CAFile = conformance.ServeTLS(t, http.RedirectHandler(plain, http.StatusTemporaryRedirect))
	rig.Fails(t, s.try(t, i, conformance.Node), "a redirect was not followed", "downgrade")
	rig.Equal(t, inTheClear.Load(), 0)
}

// revokesTokenWhenCancelled ends the caller's context in the middle of a call, as SIGTERM does.
func (s server) revokesTokenWhenCancelled(t *testing.T) {
	auth, _ := s.appRole(t, "stopped", conformance.Node, "pki")
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	i, forward := s.issuer(auth), s.forward(t)
	i.Address = serve(t, func(w http.ResponseWriter, r *http.Request) {
		if !strings.Contains(r.URL.Path, "/sign/") {
			forward.ServeHTTP(w, r)
			return
		}
		_, _ = io.Copy(io.Discard, r.Body)
		stop()
		<-r.Context().Done()
	})
	p := conformance.Profile(t, "health")
	csr, _ := conformance.Request(t, p)
	_, err := i.Sign(ctx, csr, p)
	rig.Equal(t, errors.Is(err, context.Canceled), true)
	s.leavesNoToken(t, "stopped")
}

func (s server) warnsOfUnrevokedToken(t *testing.T) {
	s.Write(t, "sys/policies/acl/sign-only", rig.Fields{"policy": `path "pki/sign/*" { capabilities = ["update"] }`})
	auth, _ := s.appRole(t, "stuck", conformance.Node, "sign-only")
	var log rig.Buffer
	i := s.issuer(auth)
	i.Log = slog.New(slog.NewTextHandler(&log, nil))
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Contains(t, log.String(), "could not be revoked", "healthcert config vault-policy")
	rig.Lacks(t, log.String(), "hvs.")
	rig.Equal(t, s.countTokens(t, "stuck"), 1)
}

func TestFaults(t *testing.T) {
	t.Parallel()
	const secret = "sesame-0123456789"
	file := secretFile(t, secret)
	for name, auth := range map[string]vault.Auth{
		"signing":    vault.Token{File: file},
		"logging in": vault.AppRole{RoleIDFile: file, SecretIDFile: file},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			conformance.Faults(t, conformance.Remote{
				New: func(address, caFile string) issuer.Issuer {
					return vault.Issuer{Address: address, CAFile: caFile, Auth: auth}
				},
				Secret:  func([]byte) string { return secret },
				Failure: func(message string) rig.Fields { return rig.Fields{"errors": []string{message}} },
				Denied:  http.StatusForbidden,
			})
		})
	}
}
