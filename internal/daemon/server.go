package daemon

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// The limits of every Server.
const (
	MaxHeader    = 8 << 10
	ReadTimeout  = 5 * time.Second // for the TLS handshake, and then for each request
	WriteTimeout = 30 * time.Second
	IdleTimeout  = 90 * time.Second
)

// httpHeaderSlack is what net/http adds to MaxHeaderBytes.
const httpHeaderSlack = 4096

// A Server is an http.Server that bounds what its callers can hold.
//
// It keeps two groups of connections: those that have sent no request yet, and
// those that have. A full group closes its stalest member to make room, since
// refusing the newcomer would let anyone who can open a socket lock a checker
// out. Behind TLS, strangers thus never displace a client that was admitted.
type Server struct {
	http.Server
	// Evicted counts the connections that were closed to make room.
	Evicted atomic.Uint64

	maxConns       int
	mu             sync.Mutex
	silent, active []net.Conn // stalest first
}

// NewServer returns a server with room for maxConns connections in each group.
func NewServer(handler http.Handler, maxConns int) *Server {
	s := &Server{maxConns: maxConns}
	s.Handler, s.ConnState = handler, s.Track
	s.MaxHeaderBytes = MaxHeader - httpHeaderSlack
	s.ReadTimeout, s.WriteTimeout, s.IdleTimeout = ReadTimeout, WriteTimeout, IdleTimeout
	s.DisableGeneralOptionsHandler = true   // or "OPTIONS *" gets a 200 that no handler gave
	s.ErrorLog = log.New(io.Discard, "", 0) // strangers must not be able to fill the log
	return s
}

// Track is the server's ConnState hook. A hook that replaces it must call it.
func (s *Server) Track(conn net.Conn, state http.ConnState) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // unlike the TLS connection's, its Close never waits for the peer
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch state {
	case http.StateNew:
		s.join(&s.silent, conn)
	case http.StateActive:
		if s.leave(conn) {
			s.join(&s.active, conn)
		}
	case http.StateClosed, http.StateHijacked:
		s.leave(conn)
	}
}

func (s *Server) join(group *[]net.Conn, conn net.Conn) {
	if len(*group) >= s.maxConns {
		s.Evicted.Add(1)
		_ = (*group)[0].Close()
		*group = slices.Delete(*group, 0, 1)
	}
	*group = append(*group, conn)
}

func (s *Server) leave(conn net.Conn) (wasOpen bool) {
	for _, group := range []*[]net.Conn{&s.active, &s.silent} {
		if i := slices.Index(*group, conn); i >= 0 {
			*group = slices.Delete(*group, i, i+1)
			return true
		}
	}
	return false
}

// Stop closes the listeners, and gives the requests in flight some time to finish.
func (s *Server) Stop(patience time.Duration) { s.StopAfter(func() { time.Sleep(patience) }) }

// StopAfter closes the listeners, and lets the requests in flight go on until wait returns.
func (s *Server) StopAfter(wait func()) {
	s.closeAll(&s.silent) // Shutdown would wait for these too
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		wait()
	}()
	go func() {
		defer cancel()
		// Shutdown ignores ctx while it sends a TLS close alert to a caller that does not read.
		_ = s.Shutdown(ctx)
	}()
	<-ctx.Done()
	s.closeAll(&s.silent)
	s.closeAll(&s.active)
	_ = s.Close()
}

func (s *Server) closeAll(group *[]net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range *group {
		_ = conn.Close()
	}
}

// halfCloseGrace is how long Await goes on waiting after a request has ended.
const halfCloseGrace = 250 * time.Millisecond

// Await returns a result that a handler needs. If the request ends first, the caller has either left or closed only
// its sending half, as "nc" does. So Await waits a little longer for the sake of "nc",
// and then aborts the handler, so that callers who have left do not pile up.
func Await[T any](request context.Context, result <-chan T) T {
	select {
	case value := <-result:
		return value
	case <-request.Done():
	}
	select {
	case value := <-result:
		return value
	case <-time.After(halfCloseGrace):
		panic(http.ErrAbortHandler)
	}
}
