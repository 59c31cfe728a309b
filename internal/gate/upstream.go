package gate

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"

	"golang.org/x/sync/singleflight"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
)

const (
	// maxConnAge forces a new handshake now and then. A kept-alive connection
	// survives Nomad's SIGHUP, and would hide a certificate that the reload broke.
	maxConnAge = 10 * time.Second
	// maxHandshake outlasts many requests. If each gave up its own handshake, a
	// paused agent would wake to a queue of them and log a TLS error for every one.
	maxHandshake = 2 * time.Minute
	// maxBody is far above the metrics of a client with thousands of allocations.
	maxBody = 32 << 20
)

// agentEndpoint holds Nomad's address and TLS config. A reload replaces it.
type agentEndpoint struct {
	address string
	timeout time.Duration
	tls     *tls.Config
}

// upstream asks the agent. Each target has one connection and one request in
// flight, so no load on the gate can bring Nomad near its connection limit.
type upstream struct {
	stats   *stats
	callers *callers
	calls   singleflight.Group

	mu       sync.Mutex
	endpoint *agentEndpoint
	// accepted is the last TLS config that worked. Nomad reads new files only
	// on SIGHUP, so until then it may refuse the endpoint's.
	accepted *tls.Config
	clients  map[string]*agentClient // by target
}

// An agentClient is one target's connection to the agent.
type agentClient struct {
	httpclient.Client
	endpoint *agentEndpoint
	tls      *tls.Config
	// connected is zero until the agent has answered, and after a failure.
	connected time.Time
}

// use switches each target to a new endpoint at its next request.
func (u *upstream) use(e *agentEndpoint) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.endpoint, u.accepted = e, cmp.Or(u.accepted, e.tls)
}

// ask yields the agent's answer. Callers who ask for the same target at once share one request.
func (u *upstream) ask(target string) <-chan singleflight.Result {
	return u.calls.DoChan(target, func() (any, error) {
		u.mu.Lock()
		endpoint, accepted, client := u.endpoint, u.accepted, u.clients[target]
		u.mu.Unlock()
		start, paused := time.Now(), daemon.WatchForPause()
		reply, err := u.fetch(target, endpoint, accepted, client)
		if paused() && network.IsTimeout(err) {
			err = errors.New("the gate itself was paused")
		}
		a := translate(reply, err, endpoint)
		u.stats.asked(a, time.Since(start))
		u.callers.makeRoom(len(a.body), u.stats.evicted) // callers who come meanwhile share this answer
		return a, nil
	})
}

// fetch tries the open connection, then a new one, and last a new one with the previous certificate.
func (u *upstream) fetch(target string, e *agentEndpoint, accepted *tls.Config, open *agentClient) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), e.timeout)
	defer cancel()
	if open != nil && open.endpoint == e && (open.connected.IsZero() || time.Since(open.connected) < maxConnAge) {
		if reply, err := u.get(ctx, open, target); err == nil || network.IsTimeout(err) {
			return reply, err
		}
	}
	reply, err := u.get(ctx, u.newClient(target, e, e.tls), target)
	if err != nil && accepted != e.tls && !network.IsTimeout(err) {
		if reply, previousErr := u.get(ctx, u.newClient(target, e, accepted), target); previousErr == nil {
			u.stats.usingPrevious(err)
			return reply, nil
		}
	}
	return reply, err
}

// newClient replaces a target's client.
func (u *upstream) newClient(target string, e *agentEndpoint, config *tls.Config) *agentClient {
	c := &agentClient{endpoint: e, tls: config, Client: httpclient.New(func(ctx context.Context) (net.Conn, error) {
		// This ends before the request does, so that slow DNS is not taken for a silent agent.
		conn, err := (&net.Dialer{Timeout: e.timeout * 9 / 10}).DialContext(ctx, "tcp", e.address)
		if err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(ctx, maxHandshake)
		defer cancel()
		return network.Handshake(ctx, conn, config)
	})}
	u.mu.Lock()
	defer u.mu.Unlock()
	if old := u.clients[target]; old != nil {
		old.Close()
	}
	u.clients[target] = c
	return c
}

// get sends the gate's own request, which holds nothing of the caller's. After a hang-up it
// tries again: an agent that has died then refuses, and one at its connection limit may answer.
func (u *upstream) get(ctx context.Context, c *agentClient, target string) (reply httpclient.Reply, err error) {
	header := http.Header{"Host": {"localhost"}, "User-Agent": {"healthgate"}}
	for range 3 {
		if reply, err = c.Do(ctx, http.MethodGet, target, header, maxBody); !network.IsGone(err) {
			break
		}
	}
	if err != nil {
		c.connected = time.Time{}
		return reply, err
	}
	if c.connected = cmp.Or(c.connected, time.Now()); c.tls == c.endpoint.tls {
		u.mu.Lock()
		u.accepted = c.tls
		u.mu.Unlock()
		u.stats.usingPrevious(nil)
	}
	return reply, nil
}

func (u *upstream) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, c := range u.clients {
		c.Close()
	}
}

// translate passes on the agent's status, body and content type, and none of its other headers.
func translate(reply httpclient.Reply, err error, e *agentEndpoint) answer {
	switch _, isDNS := errors.AsType[*net.DNSError](err); {
	case err == nil:
		return answer{reply.Status, protocol.FromAgent, reply.Header["Content-Type"], reply.Body}
	case network.IsTimeout(err) && !isDNS:
		return text(protocol.AgentTimeout, http.StatusGatewayTimeout, fmt.Sprintf("the agent at %s did not answer within %s", e.address, e.timeout))
	case !isDNS && (errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH)), errors.Is(err, protocol.ErrExpired):
		return text(protocol.AgentDown, http.StatusBadGateway, fmt.Sprintf("the agent at %s is down: %v", e.address, err))
	}
	// The agent may be well: TLS or DNS failed, the gate has a fault, or Nomad hung up at its connection limit.
	return text(protocol.GateError, http.StatusServiceUnavailable, fmt.Sprintf("the gate cannot ask the agent at %s: %v", e.address, err))
}
