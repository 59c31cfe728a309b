// Package probe is the program healthprobe. It asks a target whether it is healthy,
// and tells a fault of the checker's from a fault of the target's. Its subpackages
// pass the result on: relay to callers, and heartbeat to Consul.
//
// healthprobe is started for every check, so it imports nothing that is slow to
// initialise: no CA client, config parser or protobuf runtime.
package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
)

const (
	// DefaultTimeout is a second longer than the gate waits for the agent.
	DefaultTimeout = 7 * time.Second
	// FallbackTimeout comes on top of the timeout.
	FallbackTimeout = time.Second
)

// A Checker says what to check and how.
type Checker struct {
	Target      Target
	Credentials Credentials
	// ServerName replaces the name that the target's certificate must have. It
	// is sent as SNI, and as the host of the request.
	ServerName string
	SkipVerify bool
	// Header and the lines of HeaderFile go with each request.
	Header     http.Header
	HeaderFile string
	// Service is the gRPC service to ask about. The empty one is the whole server.
	Service string
	Timeout time.Duration
	// Liveness counts any answer from the agent as healthy.
	Liveness bool
	// Fallback is the agent's own address, tried when the outcome is Unknown.
	Fallback string

	// The rest is for behaving as grpc_health_probe does.

	// ConnectTimeout, if set, bounds connecting, and Timeout then starts afresh.
	ConnectTimeout time.Duration
	Gzip           bool
	// PresentExpired leaves it to the server to refuse an expired certificate.
	PresentExpired bool
}

// Check asks once.
func (c *Checker) Check() Result {
	s := Session{checker: *c}
	defer s.Close()
	return s.Check()
}

// fallBack connects to the agent itself when the gate could not tell, to see
// whether it is running. A live agent refuses us, and the result stays unknown.
func fallBack(address string, unknown Result) Result {
	ctx, cancel := context.WithTimeout(context.Background(), FallbackTimeout)
	defer cancel()
	// Nothing is sent or believed over this connection, so there is nothing to verify.
	conn, err := network.Dial(ctx, network.TCP(address), &tls.Config{InsecureSkipVerify: true}) //nolint:gosec // see above
	var lookup *net.DNSError
	switch {
	case err == nil:
		_ = conn.Close()
	case errors.As(err, &lookup):
		return unknown
	case errors.Is(err, syscall.ECONNREFUSED):
		return Resultf(Unhealthy, "the agent at %s refuses connections, and %s", address, unknown.Cause)
	case network.IsTimeout(err):
		return Resultf(Unhealthy, "the agent at %s is silent, and %s", address, unknown.Cause)
	}
	return unknown
}
