package gate

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/policy"
)

// An agent is where and how to reach Nomad. Each change of files makes a new one.
type agent struct {
	address string
	timeout time.Duration
	tls     *tls.Config
}

// A question is one of the few requests that the gate ever makes.
type question struct {
	role  policy.Role
	query string
}

// upstream asks the agent. Each question has one connection and one request in
// flight, so no load on the gate can bring Nomad near its connection limit.
type upstream struct {
	stats *stats

	mu     sync.Mutex
	newest *agent
	// working is the last TLS config that the agent accepted. Nomad reads new
	// files only on SIGHUP, so until then the newest may not work there.
	working *tls.Config
	lanes   map[question]*lane
}

// A call is a request in flight.
type call struct {
	done   chan struct{}
	answer protocol.Answer
}

func newUpstream(s *stats) *upstream { return &upstream{stats: s, lanes: map[question]*lane{}} }

// use switches to a new agent at each lane's next request.
func (u *upstream) use(a agent) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.newest = &a; u.working == nil {
		u.working = a.tls
	}
}

// reconnect makes each lane's next request open a new connection.
func (u *upstream) reconnect() {
	u.mu.Lock()
	a := *u.newest
	u.mu.Unlock()
	u.use(a)
}

// ask returns the agent's answer, joining a request that is already in flight.
func (u *upstream) ask(q question) protocol.Answer {
	u.mu.Lock()
	l := u.lanes[q]
	if l == nil {
		target := q.role.Path()
		if q.query != "" {
			target += "?" + q.query
		}
		l = &lane{request: protocol.Request(http.MethodGet, "localhost", target, "healthgate")}
		u.lanes[q] = l
	}
	if c := l.call; c != nil {
		u.mu.Unlock()
		<-c.done
		return c.answer
	}
	c := &call{done: make(chan struct{}), answer: protocol.Answer{Status: http.StatusServiceUnavailable, Result: protocol.GateError}}
	l.call = c
	newest, working := u.newest, u.working
	u.mu.Unlock()
	defer func() { // deferred, so that a panic does not strand those who wait
		u.mu.Lock()
		l.call = nil
		u.mu.Unlock()
		close(c.done)
	}()

	start := time.Now()
	reply, err := u.fetch(l, newest, working, start.Add(newest.timeout))
	c.answer = translate(reply, err, newest)
	u.stats.asked(c.answer, time.Since(start))
	return c.answer
}

func (u *upstream) fetch(l *lane, newest *agent, working *tls.Config, deadline time.Time) (protocol.Reply, error) {
	// If the agent has closed the connection since its last use, only a new one tells anything.
	if l.isOpen(newest) {
		if reply, err := l.exchange(deadline); err == nil || protocol.IsTimeout(err) {
			if err == nil {
				u.accepted(l.config, newest, nil)
			}
			return reply, err
		}
	}
	reply, err := l.askAnew(newest, newest.tls, deadline)
	if err == nil {
		u.accepted(newest.tls, newest, nil)
	} else if working != newest.tls && !protocol.IsTimeout(err) {
		if reply, previousErr := l.askAnew(newest, working, deadline); previousErr == nil {
			u.accepted(working, newest, err)
			return reply, nil
		}
	}
	return reply, err
}

// accepted notes that the agent answered over config. If that is not the newest, why says what stopped the newest.
func (u *upstream) accepted(config *tls.Config, newest *agent, why error) {
	if config == newest.tls {
		u.mu.Lock()
		u.working = config
		u.mu.Unlock()
		u.stats.usingPrevious(nil)
	} else if why != nil {
		u.stats.usingPrevious(why)
	}
}

// close hangs up. No request may be in flight.
func (u *upstream) close() {
	u.mu.Lock()
	defer u.mu.Unlock()
	for _, l := range u.lanes {
		l.hangUp()
	}
}

func translate(reply protocol.Reply, err error, a *agent) protocol.Answer {
	var lookup *net.DNSError
	switch {
	case err == nil:
		return protocol.Answer{Status: reply.Status, Result: protocol.FromAgent, ContentType: reply.Header.Get("Content-Type"), Body: reply.Body}
	case errors.As(err, &lookup):
	case protocol.IsTimeout(err):
		return protocol.Text(protocol.AgentTimeout, http.StatusGatewayTimeout, fmt.Sprintf("the agent at %s did not answer within %s", a.address, a.timeout))
	case protocol.IsGone(err):
		return protocol.Text(protocol.AgentDown, http.StatusBadGateway, fmt.Sprintf("the agent at %s is down: %v", a.address, err))
	}
	// TLS or DNS failed, or the gate ran out of something. The agent may be well.
	return protocol.Text(protocol.GateError, http.StatusServiceUnavailable, fmt.Sprintf("the gate cannot ask the agent at %s: %v", a.address, err))
}
