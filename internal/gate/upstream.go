package gate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/policy"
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
	// shareFor is how long new callers wait for a health request that is already in flight. After that they get a
	// request of their own, since a server can hold one for seconds after it has found a new leader.
	// It is just under the second after which the heartbeat asks again.
	shareFor = 900 * time.Millisecond
	// maxLanes bounds the requests in flight for one target.
	maxLanes = 6
	// maxTries bounds how often one request is sent to an agent that hangs up.
	maxTries = 3
)

// agentEndpoint holds Nomad's address and TLS config. A reload replaces it.
type agentEndpoint struct {
	address string
	timeout time.Duration
	tls     *tls.Config
	// fileEnds is the value of protocol.AgentFileHeader.
	fileEnds string
}

// A lane has one connection to the agent, and one request in flight for its target.
type lane struct {
	target string
	number int
}

// upstream asks the agent. The number of lanes is fixed, so no
// load on the gate can bring Nomad near its connection limit.
type upstream struct {
	stats   *stats
	callers *callers
	calls   singleflight.Group

	mu       sync.Mutex
	endpoint *agentEndpoint
	// accepted is the last TLS config that worked. Nomad reads new files only
	// on SIGHUP, so until then it may refuse the endpoint's newer config.
	// A reload of the gate keeps this config, and a restart loses it.
	accepted *tls.Config
	clients  map[lane]*agentClient
	// inFlight holds when each busy lane's request began.
	inFlight map[lane]time.Time
}

func newUpstream(s *stats, c *callers) *upstream {
	return &upstream{stats: s, callers: c, clients: map[lane]*agentClient{}, inFlight: map[lane]time.Time{}}
}

// An agentClient is one lane's connection to the agent.
type agentClient struct {
	httpclient.Client
	endpoint *agentEndpoint
	tls      *tls.Config
	// connected is zero until the agent has answered, and after a failure.
	connected time.Time
	// connecting is true from the start of a dial to the end of its handshake.
	connecting atomic.Bool
	// dialled is the address that the endpoint last resolved to.
	dialled atomic.Pointer[string]
}

// use switches each target to a new endpoint at its next request.
func (u *upstream) use(e *agentEndpoint) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.endpoint = e
	if u.accepted == nil {
		u.accepted = e.tls
	}
}

// ask returns a channel for the agent's answer. Callers who ask for the same target at once share one request.
func (u *upstream) ask(target string) <-chan singleflight.Result {
	l := u.chooseLane(target)
	return u.calls.DoChan(fmt.Sprint(l), func() (any, error) { return u.request(l), nil })
}

// chooseLane returns the first lane that is not stuck with an old health request. It never passes
// a lane that is still connecting, because another connection would only wait beside that one.
func (u *upstream) chooseLane(target string) lane {
	u.mu.Lock()
	defer u.mu.Unlock()
	isStuck := func(l lane) bool {
		began, isBusy := u.inFlight[l]
		client := u.clients[l]
		return isBusy && time.Since(began) >= shareFor && client != nil && !client.connecting.Load()
	}
	isHealth := strings.HasPrefix(target, policy.Health.Path())
	l := lane{target: target}
	for isHealth && l.number < maxLanes-1 && isStuck(l) {
		l.number++
	}
	return l
}

// request asks the agent once.
func (u *upstream) request(l lane) answer {
	start := time.Now()
	endPauseWatch := daemon.WatchForPause()
	u.mu.Lock()
	endpoint, accepted, client := u.endpoint, u.accepted, u.clients[l]
	u.inFlight[l] = start
	u.mu.Unlock()

	reply, err := u.fetch(l, endpoint, accepted, client)

	u.mu.Lock()
	client = u.clients[l]
	delete(u.inFlight, l)
	u.mu.Unlock()
	if l.number > 0 && err == nil {
		client.Close() // only the first lane is in steady use
	}
	wasPaused := endPauseWatch()
	if wasPaused && network.IsTimeout(err) {
		err = errors.New("the gate itself was paused")
	}
	a := translate(reply, err, endpoint)
	a.asked, a.fileEnds = *client.dialled.Load(), endpoint.fileEnds
	u.stats.asked(a, time.Since(start))
	u.callers.makeRoom(len(a.body), u.stats.evicted) // callers who come meanwhile share this answer
	return a
}

// fetch tries the open connection, then a new one, and last a new one with the previous certificate.
func (u *upstream) fetch(l lane, e *agentEndpoint, accepted *tls.Config, open *agentClient) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), e.timeout)
	defer cancel()
	if isReusable(open, e) {
		if reply, err := u.get(ctx, open, l.target); err == nil || network.IsTimeout(err) {
			return reply, err
		}
	}
	reply, err := u.get(ctx, u.newClient(l, e, e.tls), l.target)
	if err != nil && accepted != e.tls && !network.IsTimeout(err) {
		if reply, previousErr := u.get(ctx, u.newClient(l, e, accepted), l.target); previousErr == nil {
			u.stats.usingPrevious(err)
			return reply, nil
		}
	}
	return reply, err
}

// isReusable reports whether a lane's client may send another request to the endpoint.
func isReusable(open *agentClient, e *agentEndpoint) bool {
	if open == nil || open.endpoint != e {
		return false
	}
	return open.connected.IsZero() || time.Since(open.connected) < maxConnAge
}

// newClient replaces a lane's client.
func (u *upstream) newClient(l lane, e *agentEndpoint, config *tls.Config) *agentClient {
	c := &agentClient{endpoint: e, tls: config}
	c.Client = httpclient.New(c.connect)
	c.dialled.Store(&e.address)
	u.mu.Lock()
	defer u.mu.Unlock()
	if old := u.clients[l]; old != nil {
		old.Close()
	}
	u.clients[l] = c
	return c
}

func (c *agentClient) connect(ctx context.Context) (net.Conn, error) {
	c.connecting.Store(true)
	defer c.connecting.Store(false)
	// The dial ends before the request does, so that slow DNS is not taken for a silent agent.
	dialer := net.Dialer{Timeout: c.endpoint.timeout * 9 / 10}
	conn, err := dialer.DialContext(ctx, "tcp", c.endpoint.address)
	if err != nil {
		if failed, ok := errors.AsType[*net.OpError](err); ok && failed.Addr != nil {
			c.dialled.Store(new(failed.Addr.String()))
		}
		return nil, err
	}
	c.dialled.Store(new(conn.RemoteAddr().String()))
	ctx, cancel := context.WithTimeout(ctx, maxHandshake)
	defer cancel()
	return network.Handshake(ctx, conn, c.tls)
}

// get sends the gate's own request, which holds nothing of the caller's. After a hang-up it
// tries again: an agent that has died then refuses, and one at its connection limit may answer.
func (u *upstream) get(ctx context.Context, c *agentClient, target string) (reply httpclient.Reply, err error) {
	header := http.Header{"Host": {"localhost"}, "User-Agent": {"healthgate"}}
	for range maxTries {
		reply, err = c.Do(ctx, http.MethodGet, target, header, maxBody)
		if !network.IsGone(err) {
			break
		}
	}
	if err != nil {
		c.connected = time.Time{}
		return reply, err
	}
	if c.connected.IsZero() {
		c.connected = time.Now()
	}
	if c.tls == c.endpoint.tls {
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
	_, isDNS := errors.AsType[*net.DNSError](err)
	isUnreachable := errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, syscall.EHOSTUNREACH)
	switch {
	case err == nil:
		return answer{
			status: reply.Status, result: protocol.FromAgent,
			contentType: reply.Header["Content-Type"], body: reply.Body,
		}
	case network.IsTimeout(err) && !isDNS:
		return text(protocol.AgentTimeout, http.StatusGatewayTimeout,
			fmt.Sprintf("the agent at %s did not answer within %s", e.address, e.timeout))
	case isUnreachable && !isDNS, errors.Is(err, protocol.ErrExpired):
		return text(protocol.AgentDown, http.StatusBadGateway,
			fmt.Sprintf("the agent at %s is down: %v", e.address, err))
	}
	// The agent may be well: TLS or DNS failed, the gate has a fault, or Nomad hung up at its connection limit.
	return text(protocol.GateError, http.StatusServiceUnavailable,
		fmt.Sprintf("the gate cannot ask the agent at %s: %v", e.address, err))
}
