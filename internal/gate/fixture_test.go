package gate

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

const (
	healthPath = "/v1/agent/health"
	agentName  = "server.global.nomad"
)

// A fakeAgent does what Nomad cannot: it records what it is sent, and stalls or
// changes its TLS on cue. The tests in test use the real one.
type fakeAgent struct {
	address string
	server  *http.Server
	tls     atomic.Pointer[tls.Config]
	handler atomic.Pointer[http.HandlerFunc]
	conns   atomic.Int64
	seen    rig.Buffer
}

func (a *fakeAgent) useTLS(cert, clientCA rig.Cert) {
	a.tls.Store(&tls.Config{Certificates: []tls.Certificate{*cert.TLS()}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clientCA.Pool()})
}

func (a *fakeAgent) answer(h http.HandlerFunc) { a.handler.Store(&h) }

func (a *fakeAgent) start(t *testing.T) {
	ln, err := tls.Listen("tcp", a.address, &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		a.conns.Add(1)
		return a.tls.Load(), nil
	}})
	rig.Must(t, err)
	server := &http.Server{ErrorLog: log.New(io.Discard, "", 0), Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		dump, _ := httputil.DumpRequest(r, true)
		_, _ = a.seen.Write(dump)
		(*a.handler.Load())(w, r)
	})}
	a.server = server
	go func() { _ = server.Serve(ln) }()
	t.Cleanup(func() { _, _ = server.Close(), ln.Close() })
}

// A fixture is a gate in front of a fakeAgent.
type fixture struct {
	t                       *testing.T
	ca, delegate            rig.Cert
	agentCert, identity     rig.Cert
	agent                   *fakeAgent
	dir, configFile, caFile string
	address                 string
	metrics                 rig.Client
	log                     rig.Buffer
	reload                  chan os.Signal
}

func newFixture(t *testing.T) *fixture {
	t.Parallel()
	f := &fixture{t: t, ca: rig.NewCA(t), dir: rig.Dir(t), address: rig.Addr(t), agent: &fakeAgent{address: rig.Addr(t)}, reload: make(chan os.Signal)}
	f.delegate, f.agentCert = f.ca.Delegate(t, "node-1"), f.ca.Agent(t, agentName)
	f.identity = f.delegate.Identity(t, rig.Name(t, "node-1", policy.Health))
	f.agent.useTLS(f.agentCert, f.ca)
	f.agent.answer(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "well") })
	f.agent.start(t)
	f.caFile = rig.Write(t, f.path("ca.pem"), rig.Read(t, f.ca.CertFile))
	f.install(f.agentCert)
	metrics := rig.Addr(t)
	f.metrics = rig.Client{Base: "http://" + metrics}
	f.configFile = rig.Write(t, f.path("healthcert.hcl"), fmt.Sprintf(`
node      = "node-1"
state_dir = "."
agent {
  address   = %q
  ca_file   = "ca.pem"
  cert_file = "agent.pem"
  key_file  = "agent-key.pem"
  timeout   = "30s"
}
issuer "local" {
  cert_file = "/never/opened"
  key_file  = "/never/opened"
}
identity "consul" {}
gate {
  listen         = %q
  metrics_listen = %q
  allow "health" { nodes = ["lb-1"] }
  allow "metrics" { nodes = ["prometheus"] }
  allow "jwks" { nodes = ["vault-1"] }
}
`, f.agent.address, f.address, metrics))
	return f
}

func started(t *testing.T) *fixture { return newFixture(t).start() }

func (f *fixture) start() *fixture {
	g, err := Start(f.configFile, "", slog.New(slog.NewTextHandler(&f.log, nil)))
	rig.Must(f.t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		if err := g.Run(ctx, f.reload); err != nil {
			f.t.Error(err)
		}
	})
	f.t.Cleanup(func() {
		cancel()
		running.Wait()
		if f.t.Failed() {
			f.t.Log(f.log.String())
		}
	})
	return f
}

func (f *fixture) path(name string) string { return filepath.Join(f.dir, name) }

// install makes cert the agent's certificate on disk.
func (f *fixture) install(cert rig.Cert) {
	rig.Write(f.t, f.path("agent.pem"), rig.Read(f.t, cert.CertFile))
	rig.Write(f.t, f.path("agent-key.pem"), rig.Read(f.t, cert.KeyFile))
}

// sighup reloads, and waits for the end: the gate takes the second signal only once it has handled the first.
func (f *fixture) sighup() {
	f.reload <- nil
	f.reload <- nil
}

func deadline() time.Time { return time.Now().Add(rig.Patience) }

func (f *fixture) dialWith(config *tls.Config) *rig.RawConn {
	f.t.Helper()
	conn, err := rig.DialRaw(network.TCP(f.address), config)
	rig.Must(f.t, err)
	f.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func (f *fixture) dial(cert rig.Cert) *rig.RawConn {
	f.t.Helper()
	return f.dialWith(rig.TLSConfig(f.ca.Pool(), cert))
}

func get(conn *rig.RawConn) (httpclient.Reply, error) {
	return conn.Do(rig.RawRequest(http.MethodGet, healthPath, "test"))
}

// summary is a reply's status and result, or the error.
func summary(reply httpclient.Reply, err error) string {
	if network.IsAlert(err) {
		return "handshake refused"
	} else if err != nil {
		return err.Error()
	}
	return fmt.Sprint(reply.Status, " ", protocol.ResultOf(reply.Header))
}

// health asks on a new connection.
func (f *fixture) health(cert rig.Cert) string {
	conn, err := rig.DialRaw(network.TCP(f.address), rig.TLSConfig(f.ca.Pool(), cert))
	if err != nil {
		return summary(httpclient.Reply{}, err)
	}
	defer conn.Close()
	return summary(get(conn))
}

func (f *fixture) eventually(cert rig.Cert, want string) {
	f.t.Helper()
	rig.Eventually(f.t, want, func() error {
		if got := f.health(cert); got != want {
			return fmt.Errorf("got %s", got)
		}
		return nil
	})
}

func (f *fixture) metric(lines ...string) {
	f.t.Helper()
	for _, line := range lines {
		rig.Eventually(f.t, line, f.metrics.Answers("/metrics", "\nhealthgate_"+line+"\n"))
	}
}

func tlsState(conn *rig.RawConn) tls.ConnectionState {
	return conn.Conn.(*tls.Conn).ConnectionState()
}

func isClosed(conn net.Conn) bool {
	_ = conn.SetReadDeadline(deadline())
	_, err := io.Copy(io.Discard, conn)
	return !network.IsTimeout(err)
}
