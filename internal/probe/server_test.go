package probe_test

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

// serve starts a server, in plaintext if config is nil, and returns its address.
func serve(t *testing.T, config *tls.Config, handler http.HandlerFunc) string {
	t.Helper()
	return start(t, config, handler).Listener.Addr().String()
}

func start(t *testing.T, config *tls.Config, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	s := httptest.NewUnstartedServer(handler)
	if s.Config.ErrorLog = log.New(io.Discard, "", 0); config != nil {
		s.Listener = tls.NewListener(s.Listener, config)
	}
	s.Start()
	t.Cleanup(func() {
		s.CloseClientConnections()
		s.Close()
	})
	return s
}

func showing(cert rig.Cert) *tls.Config {
	return &tls.Config{Certificates: []tls.Certificate{*cert.TLS()}}
}

func ok(http.ResponseWriter, *http.Request) {}

func hang(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }

func checker(t *testing.T, target string, files probe.Credentials) probe.Checker {
	t.Helper()
	parsed, err := probe.ParseTarget(target)
	rig.Must(t, err)
	return probe.Checker{Target: parsed, Credentials: files, Timeout: rig.Patience}
}

func files(ca, cert rig.Cert) probe.Credentials {
	return probe.Credentials{CAFile: ca.CertFile, CertFile: cert.CertFile, KeyFile: cert.KeyFile}
}

func expect(t *testing.T, got probe.Result, want probe.Outcome, parts ...string) {
	t.Helper()
	if got.Outcome != want {
		t.Fatalf("got %q, want %s", got, want)
	}
	rig.Contains(t, got.Cause, parts...)
	rig.Lacks(t, got.Cause, "\n", "\x1b")
}

func valid(from, to time.Duration) rig.Tweak {
	return func(c *x509.Certificate) { c.NotBefore, c.NotAfter = time.Now().Add(from), time.Now().Add(to) }
}

func TestTLSFailuresAreToldApart(t *testing.T) {
	t.Parallel()
	ca, otherCA, none := rig.NewCA(t), rig.NewCA(t), rig.Cert{}
	cert, client := ca.Agent(t, "api.example.com"), ca.Agent(t, "client")
	mutual := func(version uint16) *tls.Config {
		config := showing(cert)
		config.ClientAuth, config.ClientCAs, config.MaxVersion = tls.RequireAndVerifyClientCert, ca.Pool(), version
		return config
	}
	bySNI := &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
		if hello.ServerName != "api.example.com" {
			return nil, io.EOF
		}
		return cert.TLS(), nil
	}}
	for name, c := range map[string]struct {
		server     *tls.Config
		files      probe.Credentials
		serverName string
		want       []string // nothing for healthy
	}{
		"verified":          {showing(cert), files(ca, none), "", nil},
		"unknown CA":        {showing(cert), files(otherCA, none), "", []string{"unknown CA: ", otherCA.CertFile}},
		"not a system's CA": {showing(cert), files(none, none), "", []string{"unknown CA: ", "the system's roots"}},
		"wrong name":        {showing(cert), files(ca, none), "www.example.com", []string{"wrong name: ", "api.example.com, localhost, 127.0.0.1", "not for www.example.com"}},
		"expired":           {showing(ca.Agent(t, "a", valid(-2*time.Hour, -time.Hour))), files(ca, none), "", []string{"expired: the certificate of"}},
		"not yet valid":     {showing(ca.Agent(t, "a", valid(time.Hour, 2*time.Hour))), files(ca, none), "", []string{"not yet valid: ", "clocks"}},
		"mutual":            {mutual(0), files(ca, client), "", nil},
		"mutual in 1.2":     {mutual(tls.VersionTLS12), files(ca, client), "", nil},
		"refused":           {mutual(0), files(ca, otherCA.Agent(t, "client")), "", []string{"client certificate refused: "}},
		"refused in 1.2":    {mutual(tls.VersionTLS12), files(ca, otherCA.Agent(t, "client")), "", []string{"client certificate refused: "}},
		"required":          {mutual(0), files(ca, none), "", []string{"client certificate required: "}},
		"required in 1.2":   {mutual(tls.VersionTLS12), files(ca, none), "", []string{"client certificate required: "}},
		"SNI":               {bySNI, files(ca, none), "api.example.com", nil},
		"no SNI":            {bySNI, files(ca, none), "", []string{"server needs SNI: ", "--server-name"}},
		"wrong SNI":         {bySNI, files(ca, none), "www.example.com", []string{"no certificate for www.example.com"}},
		"plaintext":         {nil, files(ca, none), "", []string{"plaintext port: "}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			check, want := checker(t, "https://"+serve(t, c.server, ok), c.files), probe.Unhealthy
			if check.ServerName = c.serverName; c.want == nil {
				want = probe.Healthy
			}
			expect(t, check.Check(), want, c.want...)
			// Of these faults, a restart could mend only the server's expired certificate.
			if check.Liveness = true; want == probe.Unhealthy && name != "expired" {
				want = probe.Unknown
			}
			expect(t, check.Check(), want, c.want...)
		})
	}
	check := checker(t, "https://"+serve(t, showing(cert), ok), files(none, none))
	check.SkipVerify = true
	expect(t, check.Check(), probe.Healthy)
}

func TestHTTPGoesByTheStatus(t *testing.T) {
	t.Parallel()
	address := serve(t, nil, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/redirect":
			http.Redirect(w, r, "/200", http.StatusFound)
		case "/long":
			_, _ = w.Write(make([]byte, 1<<20))
		case "/stream":
			_ = http.NewResponseController(w).Flush()
			hang(w, r)
		case "/hints":
			w.WriteHeader(http.StatusEarlyHints)
			w.WriteHeader(http.StatusNoContent)
		case "/silent":
			hang(w, r)
		case "/hangup":
			panic(http.ErrAbortHandler)
		default:
			status, _ := strconv.Atoi(r.URL.Path[1:])
			w.WriteHeader(status)
			fmt.Fprint(w, "two\nlines \x1b[31m")
		}
	})
	for path, c := range map[string]struct {
		want, live probe.Outcome
		cause      string
	}{
		"/200":      {probe.Healthy, probe.Healthy, "answered 200"},
		"/long":     {probe.Healthy, probe.Healthy, "answered 200"},
		"/stream":   {probe.Healthy, probe.Healthy, "answered 200"},
		"/hints":    {probe.Healthy, probe.Healthy, "answered 204"},
		"/redirect": {probe.Unhealthy, probe.Healthy, "a redirect to /200, which is not followed"},
		"/408":      {probe.Unhealthy, probe.Healthy, "answered 408"},
		"/429":      {probe.Unhealthy, probe.Healthy, "answered 429"},
		"/503":      {probe.Unhealthy, probe.Healthy, "answered 503 two lines"},
		"/hangup":   {probe.Unhealthy, probe.Unhealthy, "no usable answer"},
		"/silent":   {probe.Unhealthy, probe.Unhealthy, "did not answer within 50ms"},
	} {
		check := checker(t, "http://"+address+path, probe.Credentials{})
		if path == "/silent" {
			check.Timeout = 50 * time.Millisecond
		}
		expect(t, check.Check(), c.want, c.cause)
		check.Liveness = true
		expect(t, check.Check(), c.live, c.cause)
	}
	check := checker(t, "http://"+rig.Addr(t), probe.Credentials{})
	expect(t, check.Check(), probe.Unhealthy, "refuses connections")
}

func TestACertificateThatExpiresDuringACheckIsOurFault(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	config := showing(ca.Agent(t, "api.example.com"))
	config.ClientAuth = tls.RequireAnyClientCert
	var asked atomic.Bool
	address := serve(t, config, func(w http.ResponseWriter, r *http.Request) {
		asked.Store(true)
		if r.URL.Path == "/late" {
			time.Sleep(time.Until(r.TLS.PeerCertificates[0].NotAfter.Add(10 * time.Millisecond)))
		}
		w.WriteHeader(http.StatusForbidden)
	})
	rig.Eventually(t, "a check starts before the certificate ends", func() error {
		check := checker(t, "https://"+address+"/late", files(ca, ca.Agent(t, "client", valid(-time.Hour, 2*time.Second))))
		expect(t, check.Check(), probe.Unknown, "renew it")
		if !asked.Load() {
			return errors.New("the certificate ended first")
		}
		return nil
	})
	check := checker(t, "https://"+address, files(ca, ca.Agent(t, "client")))
	expect(t, check.Check(), probe.Unhealthy, "answered 403")
}

// echo fails, so that the result quotes the request.
func echo(w http.ResponseWriter, r *http.Request) {
	w.WriteHeader(http.StatusTeapot)
	fmt.Fprintf(w, "%s %s agent=%s a=%q token=%q", r.RequestURI, r.Host, r.UserAgent(), r.Header["A"], r.Header["X-Token"])
}

func TestRequestsCarryTheirHeaders(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	address := serve(t, showing(ca.Agent(t, "api.example.com")), echo)
	check := checker(t, "https://"+address+"/a b?c=d e", files(ca, rig.Cert{}))
	expect(t, check.Check(), probe.Unhealthy, "/a%20b?c=d%20e "+address+" agent=healthprobe")
	check.ServerName = "api.example.com"
	expect(t, check.Check(), probe.Unhealthy, " api.example.com agent=")

	check.Header = http.Header{}
	for _, line := range []string{"host: other", "User-Agent:mine", "a: 1"} {
		rig.Must(t, probe.AddHeader(check.Header, line))
	}
	for name, text := range rig.Saved("# a comment\nA: 2\nX-Token: a: #b\n") {
		t.Log(name)
		check.HeaderFile = rig.Write(t, filepath.Join(t.TempDir(), "headers"), text)
		expect(t, check.Check(), probe.Unhealthy, ` other agent=mine a=["1" "2"] token=["a: #b"]`)
	}

	rig.Write(t, check.HeaderFile, "A: 1\nhunter2\n")
	result := check.Check()
	expect(t, result, probe.Unknown, check.HeaderFile+":2: ", "Name: value")
	rig.Lacks(t, result.Cause, "hunter2")
	rig.Write(t, check.HeaderFile, "\n")
	expect(t, check.Check(), probe.Unknown, "holds no header")
	rig.Write(t, check.HeaderFile, strings.Repeat("A: 1\n", 20000))
	expect(t, check.Check(), probe.Unknown, "over the limit of 64 KiB")
}

func TestFallback(t *testing.T) {
	t.Parallel()
	silent, err := net.Listen("tcp", rig.Addr(t))
	rig.Must(t, err)
	defer silent.Close()
	check := checker(t, "gate://"+rig.Addr(t), probe.IdentityDir("/missing"))
	check.Fallback = rig.Addr(t)
	expect(t, check.Check(), probe.Unhealthy, "refuses connections, and cannot read /missing")
	check.Fallback = silent.Addr().String()
	expect(t, check.Check(), probe.Unhealthy, "is silent, and cannot read /missing")
	check.Fallback = serve(t, showing(rig.NewCA(t).Agent(t, "a", valid(-2*time.Hour, -time.Hour))), ok)
	expect(t, check.Check(), probe.Unhealthy, "shows an expired certificate, and cannot read /missing")
	check.Fallback = serve(t, showing(rig.NewCA(t).Agent(t, "a")), ok)
	rig.Eventually(t, "a live agent leaves it unknown", func() error {
		if result := check.Check(); result.Outcome != probe.Unknown {
			return fmt.Errorf("%s", result)
		}
		return nil
	})
}
