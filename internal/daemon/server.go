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
	s.MaxHeaderBytes = MaxHeader - 4096 // net/http adds that much
	s.ReadTimeout, s.WriteTimeout, s.IdleTimeout = ReadTimeout, WriteTimeout, IdleTimeout
	s.DisableGeneralOptionsHandler = true   // or "OPTIONS *" gets a 200 that no handler gave
	s.ErrorLog = log.New(io.Discard, "", 0) // strangers must not be able to fill the log
	return s
}

// Track is the server's ConnState hook. A hook that replaces it must call it.
func (s *Server) Track(conn net.Conn, state http.ConnState) {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn() // whose Close never waits for the peer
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
func (s *Server) Stop(patience time.Duration) {
	s.mu.Lock()
	for _, conn := range s.silent { // Shutdown would wait for these too
		_ = conn.Close()
	}
	s.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	_, _ = s.Shutdown(ctx), s.Close() // Close ends whoever is left
}
