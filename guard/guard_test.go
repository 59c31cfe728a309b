package guard_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/guard"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// A fixture has one CA for ordinary clients and the server, and another for confined identities.
type fixture struct {
	ca, healthCA, identity, ordinary rig.Cert
	config                           guard.Config
	guard                            *guard.Guard
	log                              rig.Buffer
}

func newFixture(t *testing.T) *fixture {
	s := &fixture{ca: rig.NewCA(t), healthCA: rig.NewCA(t)}
	name := rig.Name(t, "orders", policy.Health)
	s.identity, s.ordinary = s.healthCA.Delegate(t, "orders").Identity(t, name), s.ca.Agent(t, "client")
	s.config = guard.Config{
		CAFile:   s.healthCA.CertFile,
		Allow:    []policy.Name{name},
		DenyFile: filepath.Join(t.TempDir(), "denied"),
		Log:      slog.New(slog.NewTextHandler(&s.log, nil)),
	}
	var err error
	s.guard, err = guard.New(s.config)
	rig.Must(t, err)
	return s
}

func (s *fixture) mutualTLS() *tls.Config {
	return &tls.Config{ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: s.ca.Pool()}
}

// describe answers with what an application would base its decisions on.
var describe = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	fmt.Fprintf(w, "%s header=%q body=%q resumed=%t chains=", r.Proto, r.Header.Get("X-Route"), body, r.TLS.DidResume)
	for _, chain := range r.TLS.VerifiedChains {
		fmt.Fprintf(w, "%s/%d", chain[0].Subject.CommonName, len(chain))
	}
})

func (s *fixture) serve(t *testing.T, config *tls.Config, handler http.Handler) string {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	cert := s.ca.Agent(t, "server")
	server := &http.Server{TLSConfig: config, Handler: handler, ErrorLog: log.New(&s.log, "", 0)}
	go func() { _ = server.ServeTLS(ln, cert.CertFile, cert.KeyFile) }()
	t.Cleanup(func() { _ = server.Close() })
	return "https://" + ln.Addr().String()
}

func (s *fixture) serveGuarded(t *testing.T, base *tls.Config) string {
	return s.serve(t, s.guard.TLSConfig(base), s.guard.Handler(describe, "/healthz", "/readyz?verbose"))
}

func (s *fixture) client(url string, cert rig.Cert) rig.Client {
	return rig.Client{Base: url, TLS: rig.TLSConfig(s.ca.Pool(), cert)}
}

func TestAnIdentityGetsHealthAndNothingElse(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	url := s.serveGuarded(t, s.mutualTLS())
	for request, want := range map[string]int{
		"GET /healthz": 200, "HEAD /healthz": 200, "GET /readyz?verbose": 200,
		"POST /healthz": 405, "DELETE /healthz": 405,
		"GET /admin": 403, "GET /readyz": 403, "GET /healthz?x=1": 403, "GET /healthz/": 403,
		"GET /healthz/../admin": 403, "GET //healthz": 403, "GET /%68ealthz": 403,
	} {
		method, target, _ := strings.Cut(request, " ")
		for _, c := range []struct {
			cert rig.Cert
			want int
		}{{s.identity, want}, {s.ordinary, 200}} {
			r, err := s.client(url, c.cert).Do(method, target, "")
			rig.Must(t, err)
			rig.Equal(t, fmt.Sprint(request, " ", r.Status), fmt.Sprint(request, " ", c.want))
		}
	}

	for want, cert := range map[string]rig.Cert{
		`header="" body="" resumed=false chains=healthcert confined identity/3`: s.identity,
		`header="/admin" body="text" resumed=false chains=client/2`:             s.ordinary,
	} {
		client := s.client(url, cert)
		client.Header = http.Header{"X-Route": {"/admin"}}
		body, err := client.OK(http.MethodGet, "/healthz", "text")
		rig.Must(t, err)
		rig.Contains(t, body, want)
	}

	// A plain Go client offers a certificate only if the server names its CA.
	plain := rig.Client{Base: url, TLS: &tls.Config{RootCAs: s.ca.Pool(), Certificates: []tls.Certificate{*s.identity.TLS()}}}
	rig.Must(t, plain.Answers("/healthz")())
}

func TestOnlyTheAllowedIdentityPassesTheHandshake(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	url, name := s.serveGuarded(t, s.mutualTLS()), s.config.Allow[0]
	rig.Must(t, s.client(url, s.healthCA.Identity(t, name)).Answers("/healthz")())
	for cause, cert := range map[string]rig.Cert{
		"not allowed here":            s.healthCA.Identity(t, rig.Name(t, "other", policy.Health)),
		"orders.global.nomad/metrics": s.healthCA.Identity(t, rig.Name(t, "orders", policy.Metrics)),
		"orders.global.nomad/jwks":    s.healthCA.Identity(t, rig.Name(t, "orders", policy.JWKS)),
		"does not chain":              s.ca.Identity(t, name),
		"is not permitted":            s.healthCA.Delegate(t, "other").Identity(t, name),
		"expired":                     s.healthCA.Identity(t, name, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }),
		"one URI and no other":        s.healthCA.Identity(t, name, func(c *x509.Certificate) { c.DNSNames = []string{"admin"} }),
	} {
		_, err := s.client(url, cert).Do(http.MethodGet, "/healthz", "")
		rig.Fails(t, err)
		rig.Eventually(t, cause, s.log.Has(cause))
	}
}

// Each result is compared with that of a server with the same config and no guard.
func TestOrdinaryClientsSeeNoDifference(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	intermediate := s.ca.Agent(t, "intermediate", func(c *x509.Certificate) { c.IsCA, c.KeyUsage = true, x509.KeyUsageCertSign })
	clientAuth := func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }
	clients := map[string]rig.Cert{
		"none":               {},
		"ordinary":           s.ordinary,
		"intermediate":       intermediate.Agent(t, "below"),
		"banned":             s.ca.Agent(t, "banned"),
		"stranger":           rig.NewCA(t).Agent(t, "client"),
		"the guard's CA":     s.healthCA.Agent(t, "client"),
		"under a delegate":   s.ca.Delegate(t, "orders").Identity(t, s.config.Allow[0], clientAuth),
		"OID and clientAuth": s.ca.Identity(t, s.config.Allow[0], clientAuth),
		"server only":        s.ca.Agent(t, "server", func(c *x509.Certificate) { c.ExtKeyUsage = c.ExtKeyUsage[:1] }),
		"expired":            s.ca.Agent(t, "late", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }),
	}
	ban := func(chains [][]*x509.Certificate) error {
		if chains[0][0].Subject.CommonName == "banned" {
			return errors.New("banned")
		}
		return nil
	}
	server := s.ca.Agent(t, "server")
	configs := map[string]func(*tls.Config){
		"TLS 1.2":   func(c *tls.Config) { c.MaxVersion = tls.VersionTLS12 },
		"own clock": func(c *tls.Config) { c.Time = func() time.Time { return time.Now().Add(-time.Minute) } },
		"connection": func(c *tls.Config) {
			c.VerifyConnection = func(s tls.ConnectionState) error { return ban(s.VerifiedChains) }
		},
		"peer": func(c *tls.Config) {
			c.VerifyPeerCertificate = func(_ [][]byte, chains [][]*x509.Certificate) error { return ban(chains) }
		},
		"per client": func(c *tls.Config) {
			chosen := c.Clone()
			chosen.Certificates = []tls.Certificate{*server.TLS()}
			*c = tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return chosen, nil }}
		},
	}
	for mode := tls.NoClientCert; mode <= tls.RequireAndVerifyClientCert; mode++ {
		configs[mode.String()] = func(c *tls.Config) { c.ClientAuth = mode }
	}
	for configName, tweak := range configs {
		t.Run(configName, func(t *testing.T) {
			base := s.mutualTLS()
			tweak(base)
			urls := []string{s.serve(t, base.Clone(), describe), s.serveGuarded(t, base)}
			for name, cert := range clients {
				var answers [2]string
				for i, url := range urls {
					client := s.client(url, cert)
					client.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(1)
					for range 2 {
						body, err := client.Get("/admin")
						answers[i] += fmt.Sprintln(name, body, err == nil)
					}
				}
				rig.Equal(t, answers[1], answers[0])
				if name == "ordinary" {
					rig.Contains(t, answers[1], "resumed=true")
				}
			}
			rig.Must(t, s.client(urls[1], s.identity).Answers("/healthz")())
		})
	}
}

func TestAWronglySetUpServerLetsNobodyIn(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	wrapped := s.guard.Handler(describe, "/healthz")
	for name, handler := range map[string]http.Handler{
		"no guard":      describe,
		"default mux":   nil,
		"not outermost": http.HandlerFunc(wrapped.ServeHTTP),
		"another guard": newFixture(t).guard.Handler(describe, "/healthz"),
	} {
		t.Run(name, func(t *testing.T) {
			_, err := s.client(s.serve(t, s.guard.TLSConfig(s.mutualTLS()), handler), s.identity).Do(http.MethodGet, "/admin", "")
			rig.Fails(t, err)
			rig.Eventually(t, "the advice", s.log.Has("wrap it last"))
		})
	}
	t.Run("not an HTTP server", func(t *testing.T) {
		near, far := net.Pipe()
		defer near.Close()
		go func() { _ = tls.Client(far, rig.TLSConfig(s.ca.Pool(), s.identity)).Handshake() }()
		rig.Fails(t, tls.Server(near, s.guard.TLSConfig(s.mutualTLS())).Handshake(), "grpcguard")
	})
	t.Run("the check overwritten", func(t *testing.T) {
		config := s.guard.TLSConfig(s.mutualTLS())
		config.VerifyConnection = func(tls.ConnectionState) error { return nil }
		_, err := s.client(s.serve(t, config, wrapped), rig.NewCA(t).Agent(t, "stranger")).Get("/admin")
		rig.Fails(t, err, "403", "was not verified")
	})
	t.Run("the handler alone", func(t *testing.T) {
		url := s.serve(t, s.mutualTLS(), wrapped)
		rig.Fails(t, s.client(url, s.identity).Answers("/healthz")())
		rig.Must(t, s.client(url, s.ordinary).Answers("/admin", "client/2")())
	})
}

// checkOnOneConnection returns a check that asks for health on one HTTP/2 connection.
func (s *fixture) checkOnOneConnection(t *testing.T, url string, cert rig.Cert) func() error {
	transport := &http.Transport{TLSClientConfig: rig.TLSConfig(s.ca.Pool(), cert), ForceAttemptHTTP2: true}
	conn, err := transport.NewClientConn(t.Context(), "https", strings.TrimPrefix(url, "https://"))
	rig.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return func() error {
		request, _ := http.NewRequest(http.MethodGet, url+"/healthz", nil)
		response, err := conn.RoundTrip(request)
		rig.Must(t, err)
		defer response.Body.Close()
		rig.Equal(t, response.ProtoMajor, 2)
		if body, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
			return fmt.Errorf("%d %s", response.StatusCode, body)
		}
		return nil
	}
}

func waitForRefusal(t *testing.T, check func() error) (err error) {
	rig.Eventually(t, "a refusal", func() error {
		if err = check(); err == nil {
			return errors.New("still admitted")
		}
		return nil
	})
	return err
}

func TestChangesToTheFilesTakeEffect(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	url := s.serveGuarded(t, s.mutualTLS())
	open, resuming := s.checkOnOneConnection(t, url, s.identity), s.client(url, s.identity)
	resuming.TLS.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	rig.Must(t, resuming.Answers("/healthz")())
	rig.Must(t, resuming.Answers("/healthz", "resumed=true")())

	rig.Write(t, s.config.CAFile, "-----BEGIN CERTIFICATE-----\n")
	rig.Eventually(t, "the broken file is noticed", func() error {
		rig.Must(t, open())
		return s.log.Has(s.config.CAFile)()
	})
	delegate := s.identity.Chain[1]
	rig.Write(t, s.config.DenyFile, string(revocation.SerialOf(delegate)))
	rig.Fails(t, waitForRefusal(t, open), "403", "revoked")
	_, err := resuming.Do(http.MethodGet, "/healthz", "")
	rig.Fails(t, err)
	rig.Equal(t, strings.Count(s.log.String(), "last good"), 1)

	next := rig.NewCA(t)
	rig.Write(t, s.config.CAFile, rig.Read(t, next.CertFile))
	rig.Eventually(t, "the new root", s.client(url, next.Identity(t, s.config.Allow[0])).Answers("/healthz"))
	rig.Fails(t, s.client(url, s.healthCA.Identity(t, s.config.Allow[0])).Answers("/healthz")())
}

func TestNewRefusesABadConfig(t *testing.T) {
	t.Parallel()
	good := newFixture(t).config
	for cause, breakConfig := range map[string]func(*guard.Config){
		"CAFile is required":  func(c *guard.Config) { c.CAFile = "" },
		"/no/such/ca":         func(c *guard.Config) { c.CAFile = "/no/such/ca" },
		"Allow is empty":      func(c *guard.Config) { c.Allow = nil },
		"not have the role":   func(c *guard.Config) { c.Allow = []policy.Name{rig.Name(t, "a", policy.Metrics)} },
		"jwks in Allow":       func(c *guard.Config) { c.Allow = []policy.Name{rig.Name(t, "a", policy.JWKS)} },
		"not a serial number": func(c *guard.Config) { c.DenyFile = c.CAFile },
	} {
		config := good
		breakConfig(&config)
		_, err := guard.New(config)
		rig.Fails(t, err, cause)
	}
}

func TestGuardLinksNoGRPCAndNoCAClient(t *testing.T) {
	t.Parallel()
	modules := func(pkg string) []string {
		list := strings.Fields(rig.Command("go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", pkg).Must(t))
		return slices.Compact(slices.Sorted(slices.Values(list)))
	}
	rig.Lacks(t, strings.Join(modules("."), " "), "grpc", "protobuf")
	withGRPC := strings.Join(modules("./grpcguard"), " ")
	rig.Contains(t, withGRPC, "google.golang.org/grpc")
	rig.Lacks(t, withGRPC, "hashicorp", "smallstep", "go.step.sm", "aws")
}

func TestALeafWithOurURIIsNeverAnOrdinaryClientByDefault(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	url := s.serveGuarded(t, s.mutualTLS())
	for _, usages := range [][]x509.ExtKeyUsage{nil, {x509.ExtKeyUsageAny}} {
		unlimited := func(c *x509.Certificate) { c.ExtKeyUsage, c.UnknownExtKeyUsage = usages, nil }
		rig.Must(t, s.client(url, s.ca.Agent(t, "client", unlimited)).Answers("/admin")())
		_, err := s.client(url, s.ca.Identity(t, s.config.Allow[0], unlimited)).Do(http.MethodGet, "/admin", "")
		rig.Fails(t, err)
	}
}

func TestAPipeStopsNoCallAndNoRevocation(t *testing.T) {
	t.Parallel()
	s := newFixture(t)
	open := s.checkOnOneConnection(t, s.serveGuarded(t, s.mutualTLS()), s.identity)
	rig.Must(t, os.Remove(s.config.CAFile))
	rig.Must(t, syscall.Mkfifo(s.config.CAFile, 0o600))
	rig.Eventually(t, "the pipe is reported", func() error {
		rig.Must(t, open())
		return s.log.Has("is a pipe")()
	})
	rig.Write(t, s.config.DenyFile, string(revocation.SerialOf(s.identity.Leaf())))
	rig.Fails(t, waitForRefusal(t, open), "revoked")
}
