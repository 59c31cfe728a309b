package failsafe_test

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// leaderlessWait is how long a Nomad server waits for a leader before it fails a health request.
const leaderlessWait = 5150 * time.Millisecond

// An election is a proxy between the gate and a healthy server, which makes the server seem to have no leader.
// A real follower keeps a request waiting past the end of an election too, but too rarely for a test.
type election struct {
	agent   http.Handler
	running atomic.Bool
	// held takes a value for each request that begins to wait, if anyone is receiving.
	held chan struct{}
}

// proxyIP is where the proxy listens. The agent must advertise it.
const proxyIP = "127.0.0.2"

// holdHealthRequests aims the node's gate at a new proxy. The proxy has the
// agent's certificate and its advertised address, so the heartbeat takes it for the agent.
func holdHealthRequests(t *testing.T, n *node) *election {
	t.Helper()
	agent := n.Nomad
	proxy := httputil.NewSingleHostReverseProxy(&url.URL{Scheme: "https", Host: agent.Address()})
	proxy.Transport = &http.Transport{TLSClientConfig: agent.API().TLS}
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	e := &election{agent: proxy, held: make(chan struct{})}

	address := fmt.Sprint(proxyIP, ":", agent.HTTP)
	listener := rig.Host{}.Listen(t, address)
	server := &http.Server{Handler: e, ErrorLog: proxy.ErrorLog}
	pair, err := tls.LoadX509KeyPair(agent.CertFile, agent.KeyFile)
	rig.Must(t, err)
	secured := tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{pair}})
	go func() { _ = server.Serve(secured) }() // until the test ends
	t.Cleanup(func() { _ = server.Close() })

	n.Gate.Kill()
	rig.Edit(t, n.Config, agent.Address(), address)
	n.StartGate(t)
	return e
}

func (e *election) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !e.running.Load() || r.URL.Query().Get("type") == "none" {
		e.agent.ServeHTTP(w, r)
		return
	}
	select {
	case e.held <- struct{}{}:
	default:
	}
	time.Sleep(leaderlessWait)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusInternalServerError)
	fmt.Fprint(w, `{"server":{"ok":false,"message":"No cluster leader"}}`)
}

func (e *election) begin() { e.running.Store(true) }

// endAfterNextRequest ends the election at the worst moment: just after a request has begun to wait.
func (e *election) endAfterNextRequest(t *testing.T) {
	t.Helper()
	select {
	case <-e.held:
		e.running.Store(false)
	case <-time.After(rig.Patience):
		t.Fatal("the heartbeat has stopped asking")
	}
}
