// Package probe is the program healthprobe. It asks a target whether it is healthy,
// and tells a fault of the checker's from a fault of the target's. Its subpackages
// pass the result on: relay to callers, and heartbeat to Consul.
//
// healthprobe is started for every check, so it imports nothing that is slow to
// initialise: no CA client, config parser or protobuf runtime.
package probe

import (
	"net/http"
	"time"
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
	// Liveness counts any answer as healthy, and asks an agent about itself alone.
	Liveness bool
	// Fallback is the agent's own address, tried when the outcome is Unknown.
	Fallback string

	// The rest is for behaving as grpc_health_probe does.

	// ConnectTimeout, if set, bounds connecting, and Timeout then starts afresh.
	ConnectTimeout time.Duration
	Gzip           bool
	// PresentExpired leaves it to the server to refuse an expired certificate.
	PresentExpired bool
	// AllowNoALPN speaks HTTP/2 to a server that chose no protocol in the TLS handshake.
	AllowNoALPN bool
}

// Check asks once.
func (c *Checker) Check() Result {
	s := Session{checker: *c}
	defer s.Close()
	return s.Check()
}
