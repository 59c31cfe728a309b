package relay

import (
	"net"
	"slices"
	"sync"
)

const maxConns = 256

// A boundedListener makes room for a new connection by closing the oldest.
// Refusing the new one would let anyone who can open a socket lock the checker out.
type boundedListener struct {
	net.Listener
	mu   sync.Mutex
	open []*boundedConn // oldest first
}

type boundedConn struct {
	net.Conn
	listener *boundedListener
}

func (l *boundedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	c := &boundedConn{conn, l}
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.open) == maxConns {
		_ = l.open[0].Conn.Close()
		l.open = slices.Delete(l.open, 0, 1)
	}
	l.open = append(l.open, c)
	return c, nil
}

func (c *boundedConn) Close() error {
	l := c.listener
	l.mu.Lock()
	l.open = slices.DeleteFunc(l.open, func(other *boundedConn) bool { return other == c })
	l.mu.Unlock()
	return c.Conn.Close()
}
