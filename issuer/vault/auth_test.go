package vault_test

import (
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// countTokens counts the live tokens from an auth mount, by their leases.
func (s server) countTokens(t *testing.T, mount string) int {
	t.Helper()
	response, err := s.API().Do("LIST", "/v1/sys/leases/lookup/auth/"+mount+"/login", "")
	rig.Must(t, err)
	if response.Status == http.StatusNotFound {
		return 0
	}
	rig.Equal(t, response.Status, http.StatusOK)
	var list struct{ Data struct{ Keys []string } }
	rig.Must(t, json.Unmarshal([]byte(response.Body), &list))
	return len(list.Data.Keys)
}

func (s server) leavesNoToken(t *testing.T, mount string) {
	t.Helper()
	rig.Equal(t, s.countTokens(t, mount), 0)
}

func (s server) tokenLogin(t *testing.T) {
	_, role := s.appRole(t, "sink", conformance.Node, "pki")
	token := s.Login(t, role)
	sink := secretFile(t, token)
	i := s.issuer(vault.Token{File: sink})
	for range 2 {
		rig.Must(t, s.try(t, i, conformance.Node))
	}
	rig.Equal(t, s.countTokens(t, "sink"), 1) // the issuer did not make this token, so it must not revoke it

	s.Write(t, "auth/token/revoke", rig.Fields{"token": token})
	err := s.try(t, i, conformance.Node)
	rig.Fails(t, err, "denied", "invalid token", "healthcert config vault-policy")
	rig.Lacks(t, err.Error(), token)

	rig.Write(t, sink, `{"token":"`+token+`"}`)
	err = s.try(t, i, conformance.Node)
	rig.Fails(t, err, sink, "more than a Vault token")
	rig.Lacks(t, err.Error(), token)

	for _, saved := range rig.Saved(s.Login(t, role) + "\n") {
		rig.Write(t, sink, saved)
		rig.Must(t, s.try(t, i, conformance.Node))
	}
}

func (s server) appRoleLogin(t *testing.T) {
	auth, role := s.appRole(t, "plain", conformance.Node, "pki")
	var log rig.Buffer
	i := s.issuer(auth)
	i.Log = slog.New(slog.NewTextHandler(&log, nil))
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Fails(t, s.try(t, i, "node-2"), "refused")
	s.leavesNoToken(t, "plain")

	for _, settings := range []rig.Fields{{"token_num_uses": 1}, {"token_num_uses": 0, "token_type": "batch"}} {
		s.Write(t, role.Path, settings)
		rig.Must(t, s.try(t, i, conformance.Node))
	}
	rig.Equal(t, log.String(), "")

	rig.Write(t, auth.SecretIDFile, "not-the-secret")
	err := s.try(t, i, conformance.Node)
	rig.Fails(t, err, "auth/plain/login", "invalid role or secret ID", "check the role ID")
	rig.Lacks(t, err.Error(), "not-the-secret")

	rig.Write(t, auth.SecretIDFile, s.Wrap(t, role.Path+"/secret-id", nil))
	rig.Fails(t, s.try(t, i, conformance.Node), "secret_id_wrapped")

	s.Write(t, role.Path, rig.Fields{"bind_secret_id": false, "secret_id_bound_cidrs": "127.0.0.1/32"})
	auth.SecretIDFile = ""
	rig.Must(t, s.try(t, s.issuer(auth), conformance.Node))
}

func (s server) wrappedSecretID(t *testing.T) {
	auth, role := s.appRole(t, "wrapped", conformance.Node, "pki")
	auth.UnwrapDir = filepath.Join(rig.Dir(t), "state", "vault")
	kept := filepath.Join(auth.UnwrapDir, "secret-id.json")
	var log rig.Buffer
	i := s.issuer(auth)
	i.Log = slog.New(slog.NewTextHandler(&log, nil))
	place := func(token string) string {
		rig.Write(t, auth.SecretIDFile, token+"\n")
		return token
	}

	// Someone else has already used the wrapping token.
	spent := place(s.Wrap(t, role.Path+"/secret-id", nil))
	s.Write(t, "sys/wrapping/unwrap", rig.Fields{"token": spent})
	err := s.try(t, i, conformance.Node)
	rig.Fails(t, err, auth.SecretIDFile, "someone else has used it")
	rig.Lacks(t, err.Error(), spent)

	// A token that wraps something else is not used up.
	other := place(s.Wrap(t, "sys/wrapping/wrap", rig.Fields{"a": "b"}))
	rig.Fails(t, s.try(t, i, conformance.Node), `wraps "sys/wrapping/wrap", not a secret ID`)
	s.Write(t, "sys/wrapping/unwrap", rig.Fields{"token": other})

	// Nor is a token whose secret ID could not be saved.
	wrapper := place(s.Wrap(t, role.Path+"/secret-id", nil))
	homeless := auth
	homeless.UnwrapDir = auth.RoleIDFile
	rig.Fails(t, s.try(t, s.issuer(homeless), conformance.Node), "is not a directory")

	errs := make([]error, 4)
	var group sync.WaitGroup
	for n := range errs {
		group.Go(func() { errs[n] = s.try(t, i, conformance.Node) })
	}
	group.Wait()
	rig.Must(t, errors.Join(errs...))
	for path, mode := range map[string]os.FileMode{auth.UnwrapDir: 0o700, kept: 0o600} {
		info, err := os.Stat(path)
		rig.Must(t, err)
		rig.Equal(t, info.Mode().Perm(), mode)
	}
	first := rig.Read(t, kept)
	rig.Lacks(t, first, wrapper)
	rig.Equal(t, log.String(), "")

	rig.Must(t, os.Remove(auth.SecretIDFile))
	rig.Must(t, s.try(t, i, conformance.Node))

	place(spent)
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Contains(t, log.String(), "the earlier secret ID stays in use")
	rig.Equal(t, rig.Read(t, kept), first)

	place(s.Wrap(t, role.Path+"/secret-id", nil))
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Equal(t, rig.Read(t, kept) == first, false)

	rig.Write(t, kept, first[:len(first)/2])
	place(s.Wrap(t, role.Path+"/secret-id", nil))
	rig.Must(t, s.try(t, i, conformance.Node))
	s.leavesNoToken(t, "wrapped")
}

func (s server) certLogin(t *testing.T) {
	s.EnableAuth(t, "cert", "cert")
	s.Write(t, "auth/cert/certs/nomad", rig.Fields{"certificate": rig.Read(t, s.ca.CertFile), "token_policies": "pki"})
	as := func(cert rig.Cert) vault.Issuer {
		return s.issuer(vault.Cert{Role: "nomad", CertFile: cert.CertFile, KeyFile: cert.KeyFile})
	}
	named := s.ca.Agent(t, "client.global.nomad", func(c *x509.Certificate) { c.Subject.CommonName = "node-1.example.com" })
	s.Bind(t, "cert", "node-1.example.com", conformance.Node)
	rig.Must(t, s.try(t, as(named), conformance.Node))
	rig.Fails(t, s.try(t, as(named), "node-2"), "not valid for this role")

	rig.Fails(t, s.try(t, as(s.ca.Agent(t, "client.global.nomad")), conformance.Node), "not valid for this role")
	stranger := rig.NewCA(t).Agent(t, "node-1.example.com")
	rig.Fails(t, s.try(t, as(stranger), conformance.Node), "auth/cert/login", stranger.CertFile)
	confined := s.ca.Identity(t, conformance.Profile(t, "health").Name)
	rig.Fails(t, s.try(t, as(confined), conformance.Node), "auth/cert/login")
	s.leavesNoToken(t, "cert")
}

// kubernetesLogin has a real Vault ask a stand-in for the API server's token review.
func (s server) kubernetesLogin(t *testing.T) {
	cluster := startTokenReview(t)
	s.EnableAuth(t, "kubernetes", "kubernetes")
	s.Write(t, "auth/kubernetes/config", rig.Fields{"kubernetes_host": cluster.url, "kubernetes_ca_cert": cluster.caPEM, "disable_local_ca_jwt": true})
	s.Write(t, "auth/kubernetes/role/checker", rig.Fields{
		"bound_service_account_names": "checker", "bound_service_account_namespaces": "monitoring",
		"alias_name_source": "serviceaccount_name", "token_policies": "pki",
	})
	s.Bind(t, "kubernetes", "monitoring/checker", conformance.Node)

	jwt := cluster.token(t, "monitoring", "other")
	auth := vault.Kubernetes{Role: "checker", TokenFile: secretFile(t, jwt)}
	err := s.try(t, s.issuer(auth), conformance.Node)
	rig.Fails(t, err, "auth/kubernetes/login", "denied", `the role "checker" is bound`)
	rig.Lacks(t, err.Error(), jwt)

	rig.Write(t, auth.TokenFile, cluster.token(t, "monitoring", "checker")) // as the kubelet rotates it
	rig.Must(t, s.try(t, s.issuer(auth), conformance.Node))
	s.leavesNoToken(t, "kubernetes")
}

// logsInAgain holds the first signing request back until its token has expired.
func (s server) logsInAgain(t *testing.T) {
	auth, role := s.appRole(t, "brief", conformance.Node, "pki")
	s.Write(t, role.Path, rig.Fields{"token_ttl": "1s"})
	var logins, signs atomic.Int32
	i := s.issuer(auth)
	i.Address = s.proxy(t, func(r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/login") {
			logins.Add(1)
		} else if strings.Contains(r.URL.Path, "/sign/") && signs.Add(1) == 1 {
			s.Write(t, role.Path, rig.Fields{"token_ttl": "5m"})
			rig.Within(t, 9*time.Second, "the token expires", func() error {
				if n := s.countTokens(t, "brief"); n > 0 {
					return fmt.Errorf("%d left", n)
				}
				return nil
			})
		}
	})
	rig.Must(t, s.try(t, i, conformance.Node))
	rig.Equal(t, logins.Load(), 2)
	s.leavesNoToken(t, "brief")
}
