package gate

import (
	"crypto/tls"
	"net"
	"os"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
)

const (
	// maxConnAge forces a new handshake now and then. A kept-alive connection
	// survives Nomad's SIGHUP, and would hide a certificate that the reload broke.
	maxConnAge = 10 * time.Second
	// maxHandshake is how long an unanswered handshake stays open. Giving up with
	// each request would have a paused agent wake to a queue of abandoned
	// handshakes, and log a TLS error for every one.
	maxHandshake = 2 * time.Minute
	// maxBody is far above the metrics of a client with thousands of allocations.
	maxBody = 32 << 20
)

// A lane is one question's connection to the agent. Apart from call, its fields
// belong to whoever made the call in flight.
type lane struct {
	call    *call // guarded by upstream.mu
	request []byte

	raw    net.Conn // nil when hung up
	via    *agent   // the newest agent when raw was opened
	config *tls.Config
	opened time.Time
	// handshake delivers conn, which is nil until then.
	handshake chan handshake
	conn      *protocol.Conn
}

type handshake struct {
	conn *protocol.Conn
	err  error
}

func (l *lane) isOpen(newest *agent) bool {
	if l.raw == nil || l.via != newest {
		return false
	}
	if l.conn == nil {
		return time.Since(l.opened) < maxHandshake
	}
	return time.Since(l.opened) < maxConnAge
}

// askAnew believes a hang-up only the third time. Nomad at its connection limit
// now and then hangs up in place of answering 429, and is not dead.
func (l *lane) askAnew(a *agent, config *tls.Config, deadline time.Time) (reply protocol.Reply, err error) {
	for range 3 {
		if reply, err = l.connectAndAsk(a, config, deadline); !protocol.IsGone(err) {
			break
		}
	}
	return reply, err
}

func (l *lane) connectAndAsk(a *agent, config *tls.Config, deadline time.Time) (protocol.Reply, error) {
	l.hangUp()
	raw, err := (&net.Dialer{Deadline: deadline, KeepAlive: -1}).Dial("tcp", a.address)
	if err != nil {
		return protocol.Reply{}, err
	}
	done := make(chan handshake, 1)
	l.raw, l.via, l.config, l.opened, l.handshake = raw, a, config, time.Now(), done
	go func() {
		conn, err := protocol.Handshake(raw, config, time.Time{}) // hangUp ends it
		done <- handshake{conn, err}
	}()
	return l.exchange(deadline)
}

func (l *lane) exchange(deadline time.Time) (protocol.Reply, error) {
	if l.conn == nil {
		select {
		case <-time.After(time.Until(deadline)):
			return protocol.Reply{}, os.ErrDeadlineExceeded
		case h := <-l.handshake:
			if l.conn = h.conn; h.err != nil {
				l.hangUp()
				return protocol.Reply{}, h.err
			}
		}
	}
	reply, err := l.conn.Do(l.request, maxBody, deadline)
	if err != nil || reply.Close {
		l.hangUp()
	}
	return reply, err
}

func (l *lane) hangUp() {
	if l.conn != nil {
		_ = l.conn.Close()
	} else if l.raw != nil {
		_ = l.raw.Close()
	}
	l.raw, l.conn = nil, nil
}
