package daemon

import (
	"errors"
	"net"
	"net/http"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestIdleCallersMakeRoom(t *testing.T) {
	const maxConns = 4
	ln, err := net.Listen("tcp", rig.Addr(t))
	rig.Must(t, err)
	defer ln.Close()
	server := NewServer(nil, maxConns)
	accept := func() net.Conn {
		caller, err := net.Dial("tcp", ln.Addr().String())
		rig.Must(t, err)
		t.Cleanup(func() { _ = caller.Close() })
		conn, err := ln.Accept()
		rig.Must(t, err)
		server.Track(conn, http.StateNew)
		return conn
	}
	accepted := []net.Conn{accept()}
	server.Track(accepted[0], http.StateActive) // the oldest, but in the other group
	for range maxConns + 1 {
		accepted = append(accepted, accept())
	}
	for i, conn := range accepted {
		rig.Equal(t, errors.Is(conn.Close(), net.ErrClosed), i == 1)
		server.Track(conn, http.StateClosed)
	}
	rig.Equal(t, server.Evicted.Load(), 1)
	rig.Equal(t, len(server.silent)+len(server.active), 0)
}
