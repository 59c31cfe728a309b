package rig

import (
	"crypto/tls"
	"net"
	"sync"
	"testing"
	"time"
)

// Crowd keeps count connections open to a gate that the test started, until the test ends.
// A quarter each send nothing, stall in the handshake, stall in a request, and go idle
// after a request. It keeps replacing them, so that the gate's timeouts do not thin them
// out.
func Crowd(t testing.TB, address string, admitted *tls.Config, count int) {
	t.Helper()
	const request = "GET /v1/agent/health HTTP/1.1\r\nHost: gate\r\n"
	open := func(kind int) (net.Conn, error) {
		conn, err := net.DialTimeout("tcp", address, Patience)
		if err != nil {
			return nil, err
		}
		if kind >= 2 {
			conn = tls.Client(conn, admitted)
		}
		_, _ = conn.Write([]byte([]string{"", "\x16\x03\x01\x10\x00\x01", request, request + "\r\n"}[kind])) // the gate may have closed it
		return conn, nil
	}
	conns := make([]net.Conn, count)
	for i := range conns {
		conn, err := open(i % 4)
		Must(t, err)
		conns[i] = conn
	}
	stop := make(chan struct{})
	var replacer sync.WaitGroup
	replacer.Go(func() {
		for i := 0; ; i = (i + 1) % count {
			select {
			case <-stop:
				return
			case <-time.After(2 * time.Millisecond):
			}
			if conn, err := open(i % 4); err == nil {
				_ = conns[i].Close()
				conns[i] = conn
			}
		}
	})
	t.Cleanup(func() {
		close(stop)
		replacer.Wait()
		for _, conn := range conns {
			_ = conn.Close()
		}
	})
}
