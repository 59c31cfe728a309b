package network

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"
)

// dialTimeout is less than a request's usual 10 s, so that
// if a name's first address does not answer, there is time to try the next.
const dialTimeout = 8 * time.Second

// A ServerError is a fault of the one server that was asked. Another server of the same name may not have it.
type ServerError struct{ Err error }

func (e ServerError) Error() string { return e.Err.Error() }
func (e ServerError) Unwrap() error { return e.Err }

// A Failover moves an HTTP transport on to the next address of a host name. Go's dialer
// does that only if a connection fails, and so keeps choosing a server that is up but cannot serve.
type Failover struct {
	transport *http.Transport

	mu sync.Mutex
	// current is the address of the latest connection, and failed are those that are no longer dialled.
	current string
	failed  []string
	dialErr error
}

// NewFailover replaces the transport's dialer.
func NewFailover(transport *http.Transport) *Failover {
	f := &Failover{transport: transport}
	transport.DialContext = f.dial
	return f
}

// Try runs attempt, which uses the transport, and repeats it at each further address for as long as
// it returns a ServerError. If an attempt succeeds, later requests go to the same server.
func (f *Failover) Try(ctx context.Context, attempt func() error) error {
	err := attempt()
	for isServerError(err) && ctx.Err() == nil && f.leaveServer() {
		// A server's own error says more than a failure to reach the others.
		next := attempt()
		if !isServerError(next) || !f.latestDialFailed() {
			err = next
		}
	}
	if isServerError(err) {
		f.startOver()
	}
	return err
}

func isServerError(err error) bool {
	_, ok := errors.AsType[ServerError](err)
	return ok
}

func (f *Failover) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Timeout: dialTimeout, Control: f.skipFailed}
	conn, err := dialer.DialContext(ctx, network, address)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dialErr = err
	if err == nil {
		f.current = conn.RemoteAddr().String()
	}
	return conn, err
}

// skipFailed makes the dialer go on to the next address, as it does when a connection is refused.
func (f *Failover) skipFailed(_, address string, _ syscall.RawConn) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if slices.Contains(f.failed, address) {
		return errors.New("this server has just failed")
	}
	return nil
}

// leaveServer stops using the current address. It returns false if there is none, or it has failed before.
func (f *Failover) leaveServer() bool {
	f.transport.CloseIdleConnections()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.current == "" || slices.Contains(f.failed, f.current) {
		return false
	}
	f.failed = append(f.failed, f.current)
	f.current = ""
	return true
}

func (f *Failover) latestDialFailed() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.dialErr != nil
}

// startOver allows every address again. It closes the connections too, so that a load balancer chooses again.
func (f *Failover) startOver() {
	f.transport.CloseIdleConnections()
	f.mu.Lock()
	defer f.mu.Unlock()
	f.current, f.failed = "", nil
}
