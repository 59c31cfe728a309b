package jwks

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const keysPath, keys = "/.well-known/jwks.json", `{"keys":[{"kid":"a"}]}`

// A fakeGate is for the certificates and answers that a real gate cannot have. test/workload has real ones.
type fakeGate struct {
	target  string
	seen    rig.Buffer
	handler atomic.Pointer[http.HandlerFunc]
}

func startGate(t *testing.T, cert rig.Cert) *fakeGate {
	g := &fakeGate{}
	g.answer(http.StatusOK, protocol.FromAgent, keys)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		request, _ := httputil.DumpRequest(r, true)
		_, _ = g.seen.Write(request)
		(*g.handler.Load())(w, r)
	}))
	server.TLS = &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}}
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	t.Cleanup(server.Close)
	g.target = "gate://" + server.Listener.Addr().String()
	return g
}

func (g *fakeGate) answer(status int, result protocol.Result, body string) {
	g.handle(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set(protocol.ResultHeader, string(result))
		w.Header().Set("Cache-Control", "max-age=3600")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})
}

func (g *fakeGate) handle(h http.HandlerFunc) { g.handler.Store(&h) }

func (g *fakeGate) asked() int { return strings.Count(g.seen.String(), "GET ") }

type fixture struct {
	ca   rig.Cert
	base probe.Checker
	log  rig.Buffer
}

func newFixture(t *testing.T) *fixture {
	ca := rig.NewCA(t)
	identity := ca.Identity(t, rig.Name(t, "vault-1", policy.JWKS))
	return &fixture{ca: ca, base: probe.Checker{
		Credentials: probe.Credentials{CAFile: ca.CertFile, CertFile: identity.CertFile, KeyFile: identity.KeyFile}, Timeout: 20 * time.Second,
	}}
}

func (f *fixture) server(t *testing.T) *fakeGate {
	return startGate(t, f.ca.Agent(t, "server.global.nomad"))
}

func (f *fixture) gates(t *testing.T, gates ...*fakeGate) []probe.Checker {
	var targets []string
	for _, g := range gates {
		targets = append(targets, g.target)
	}
	checkers, err := ParseGates(f.base, targets)
	rig.Must(t, err)
	return checkers
}

func (f *fixture) publisher(t *testing.T, gates ...*fakeGate) *publisher {
	return newPublisher(t.Context(), f.gates(t, gates...), slog.New(slog.NewTextHandler(&f.log, nil)))
}

func ask(p *publisher, method, target string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	p.ServeHTTP(w, httptest.NewRequest(method, target, nil))
	return w
}

func TestOnlyAServerOfTheRegionIsBelieved(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	const name = "server.global.nomad"
	identityName := rig.Name(t, "node-1", policy.JWKS)
	nodeCA, err := delegate.NewNodeCA(identityName, time.Now())
	rig.Must(t, err)
	for what, cert := range map[string]rig.Cert{
		"an identity":        f.ca.Identity(t, identityName),
		"a named identity":   f.ca.Identity(t, identityName, func(c *x509.Certificate) { c.DNSNames = []string{name} }),
		"from a node CA":     rig.Save(t, nodeCA).Agent(t, name),
		"a client":           f.ca.Agent(t, "client.global.nomad"),
		"another region":     f.ca.Agent(t, "server.eu.nomad"),
		"the command line's": f.ca.Agent(t, "cli.global.nomad"),
		"another CA's":       rig.NewCA(t).Agent(t, name),
		"from a delegate":    f.ca.Delegate(t, "node-1").Agent(t, name),
		"expired":            f.ca.Agent(t, name, func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }),
	} {
		g := startGate(t, cert)
		if status := ask(f.publisher(t, g), http.MethodGet, keysPath).Code; status != http.StatusBadGateway || g.asked() > 0 {
			t.Errorf("%s: status %d, after %d requests", what, status, g.asked())
		}
	}
	rig.Equal(t, ask(f.publisher(t, f.server(t)), http.MethodGet, keysPath).Body.String(), keys)

	for serverName, want := range map[string]int{"server.global.corp": http.StatusOK, "server.eu.nomad": http.StatusBadGateway} {
		f.base.ServerName = serverName
		rig.Equal(t, ask(f.publisher(t, startGate(t, f.ca.Agent(t, serverName))), http.MethodGet, keysPath).Code, want)
	}
}

func TestABadAnswerGoesOnToTheNextGateAndNoneIsKept(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	bad, good := f.server(t), f.server(t)
	for _, spoil := range []func(){
		func() { bad.answer(http.StatusBadGateway, protocol.AgentDown, "down") },
		func() { bad.answer(http.StatusInternalServerError, protocol.FromAgent, `"No cluster leader"`) },
		func() { bad.answer(http.StatusNotFound, protocol.FromAgent, "") },
		func() { bad.answer(http.StatusTooManyRequests, protocol.FromAgent, `{"keys":[]}`) },
		func() { bad.answer(http.StatusOK, "", `{"keys":[]}`) },
		func() { bad.answer(http.StatusOK, protocol.FromAgent, `{"keys":[`) },
		func() { bad.answer(http.StatusOK, protocol.FromAgent, `{}`+strings.Repeat(" ", maxDocument)) },
	} {
		spoil()
		p, asked := f.publisher(t, bad, good), bad.asked()
		for range 2 {
			rig.Equal(t, ask(p, http.MethodGet, keysPath).Body.String(), keys)
		}
		rig.Equal(t, bad.asked(), asked+1)
	}

	p := f.publisher(t, bad, good)
	rig.Equal(t, ask(p, http.MethodGet, keysPath).Header().Get("Cache-Control"), "no-store")
	good.answer(http.StatusGatewayTimeout, protocol.AgentTimeout, "silent")
	failed := ask(p, http.MethodGet, keysPath)
	rig.Equal(t, failed.Code, http.StatusBadGateway)
	rig.Lacks(t, failed.Body.String(), "kid", "127.0.0.1")
	rig.Contains(t, f.log.String(), "does not serve the keys", good.target, "silent")
}

func TestItWaitsForAnElection(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	g := f.server(t)
	g.handle(func(w http.ResponseWriter, _ *http.Request) {
		g.answer(http.StatusOK, protocol.FromAgent, keys)
		w.Header().Set(protocol.ResultHeader, string(protocol.FromAgent))
		http.Error(w, "rpc error: connection refused", http.StatusInternalServerError)
	})
	rig.Equal(t, ask(f.publisher(t, g), http.MethodGet, keysPath).Body.String(), keys)
	rig.Equal(t, g.asked(), 2)
}

func TestNothingOfTheCallersRequestGoesUpstream(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	g := f.server(t)
	p := f.publisher(t, g)
	for _, target := range []string{"/", "/v1/jobs", keysPath + "/", keysPath + "/../../v1/jobs", "/.well-known/%6awks.json", "/v1/agent/health"} {
		rig.Equal(t, ask(p, http.MethodGet, target).Code, http.StatusNotFound)
	}
	rig.Equal(t, ask(p, http.MethodPost, keysPath).Code, http.StatusMethodNotAllowed)
	rig.Equal(t, g.asked(), 0)

	r := httptest.NewRequest(http.MethodHead, "http://elsewhere"+keysPath+"?region=eu&stale", strings.NewReader("body"))
	r.Header.Set("X-Nomad-Token", "secret")
	p.ServeHTTP(httptest.NewRecorder(), r)
	rig.Equal(t, g.seen.String(), "GET "+keysPath+" HTTP/1.1\r\nHost: healthgate\r\nUser-Agent: healthprobe\r\n\r\n")

	g.answer(http.StatusNotFound, protocol.FromAgent, "disabled")
	reply := ask(p, http.MethodGet, discoveryPath)
	rig.Equal(t, reply.Code, http.StatusNotFound)
	rig.Contains(t, reply.Body.String(), "oidc_issuer")
}

func TestItAnswersUnderTheIssuersPath(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	g := f.server(t)
	p := f.publisher(t, g)
	for issuerPath, prefixes := range map[string][]string{
		"":         {""},
		"/nomad":   {"", "/nomad"},
		"/a/b/":    {"", "/a/b"},
		"/a%20b//": {"", "/a%20b", "/a%20b/"},
	} {
		discovery := `{"issuer": "https://localhost` + issuerPath + `"}`
		documents := map[string]string{keysPath: keys, discoveryPath: discovery}
		g.handle(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set(protocol.ResultHeader, string(protocol.FromAgent))
			_, _ = io.WriteString(w, documents[r.RequestURI])
		})
		for route, document := range documents {
			for _, prefix := range prefixes {
				rig.Equal(t, ask(p, http.MethodGet, prefix+route).Body.String(), document)
			}
			rig.Equal(t, ask(p, http.MethodGet, "/other"+route).Code, http.StatusNotFound)
		}
	}
}

// Whether a low port is protected depends on the network namespace. test/workload tries each setting.
func TestSystemdMakesOnlyALowPortOnLoopbackSafe(t *testing.T) {
	t.Parallel()
	for _, ip := range []net.IP{net.IPv4(127, 0, 0, 1), net.IPv6loopback} {
		rig.Must(t, CheckPlain(&net.TCPAddr{IP: ip, Port: 1023}, true))
		rig.Fails(t, CheckPlain(&net.TCPAddr{IP: ip, Port: 1024}, true), "any local user can take")
	}
	rig.Fails(t, CheckPlain(&net.TCPAddr{IP: net.IPv4zero, Port: 653}, true), "not a loopback address")
	address := &net.TCPAddr{IP: net.IPv6loopback, Port: 653}
	rig.Must(t, checkPrivileged(address, 654))
	rig.Fails(t, checkPrivileged(address, 653), "any local user can take")
}

func TestACrowdMakesOneRequestAtATime(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	g := f.server(t)
	answer := *g.handler.Load()
	var open atomic.Int64
	g.handle(func(w http.ResponseWriter, r *http.Request) {
		rig.Equal(t, open.Add(1), 1)
		time.Sleep(20 * time.Millisecond)
		open.Add(-1)
		answer(w, r)
	})
	p := f.publisher(t, g)
	var callers sync.WaitGroup
	for range 100 {
		callers.Go(func() { rig.Equal(t, ask(p, http.MethodGet, keysPath).Body.String(), keys) })
	}
	callers.Wait()
}

func TestFlagsThatCannotWorkOrAreUnsafe(t *testing.T) {
	t.Parallel()
	f := newFixture(t)
	for _, address := range []string{":653", "0.0.0.0:653", "[::]:653", "192.0.2.1:653"} {
		rig.Fails(t, Options{Listen: address}.Validate(), "not a loopback address")
		rig.Must(t, Options{Listen: address, TLSCertFile: "a", TLSKeyFile: "b"}.Validate())
	}
	for _, address := range []string{"127.0.0.1:1024", "[::1]:8653", "localhost:8653", "127.0.0.1:0"} {
		rig.Fails(t, Options{Listen: address}.Validate(), "any local user can take", "--tls-cert-file")
		rig.Must(t, Options{Listen: address, TLSCertFile: "a", TLSKeyFile: "b"}.Validate())
	}
	rig.Fails(t, Options{}.Validate(), "needs --listen")
	rig.Fails(t, Options{Listen: "0.0.0.0:653", TLSCertFile: "a"}.Validate(), "go together")

	for _, targets := range [][]string{nil, {"https://127.0.0.1:4646"}, {"gate://127.0.0.1:4649?type=server"}, {"127.0.0.1:4649"}} {
		_, err := ParseGates(f.base, targets)
		rig.Fails(t, err, "gate://HOST:PORT")
	}
	twice := []string{"gate://127.0.0.1:4649", "gate://127.0.0.1:4649"}
	gates, err := ParseGates(f.base, twice)
	rig.Must(t, err)
	rig.Equal(t, len(gates), 1)
	_, err = ParseGates(probe.Checker{Timeout: time.Second}, twice)
	rig.Fails(t, err, "--identity")
	f.base.ServerName = "client.global.nomad"
	_, err = ParseGates(f.base, twice)
	rig.Fails(t, err, "only a Nomad server")
}

func TestItServesTLSFollowsItsCertificateAndCounts(t *testing.T) {
	t.Parallel()
	f, first, second := newFixture(t), rig.NewCA(t), rig.NewCA(t)
	dead, live := f.server(t), f.server(t)
	dead.answer(http.StatusBadGateway, protocol.AgentDown, "down")
	cert := first.Agent(t, "localhost")
	o := Options{
		Gates: f.gates(t, live, dead), Listen: rig.Addr(t), TLSCertFile: cert.CertFile, TLSKeyFile: cert.KeyFile,
		MetricsListen: network.HostPort{Host: "127.0.0.1", Port: rig.Port(t)},
	}
	ctx, stop := context.WithCancel(t.Context())
	stopped := make(chan error, 1)
	go func() { stopped <- Run(ctx, o, slog.New(slog.DiscardHandler)) }()
	servesAs := func(ca rig.Cert) func() error {
		return rig.Client{Base: "https://" + o.Listen, TLS: rig.TLSConfig(ca.Pool(), rig.Cert{})}.Answers(keysPath, keys)
	}
	rig.Eventually(t, "it serves", servesAs(first))
	rig.Eventually(t, "the gate that no request needed is known to be down", rig.All(
		dead.seen.Has("GET"),
		rig.Client{Base: "http://" + o.MetricsListen.String()}.Answers("/metrics", `{result="served"} 1`, live.target+`"} 1`, dead.target+`"} 0`)))

	next := second.Agent(t, "localhost")
	rig.Write(t, cert.CertFile, rig.Read(t, next.CertFile))
	rig.Must(t, servesAs(first)())
	rig.Write(t, cert.KeyFile, rig.Read(t, next.KeyFile))
	rig.Must(t, servesAs(second)())
	stop()
	rig.Must(t, <-stopped)
}
