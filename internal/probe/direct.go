package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
)

// An AgentState is what a TLS handshake with the agent itself shows, without the gate.
type AgentState int

// The states, from the least sign of life to the most.
const (
	// AgentRefuses means that nothing listens at the address.
	AgentRefuses AgentState = iota
	// AgentSilent means that the handshake got no answer, as from a frozen agent.
	AgentSilent
	// AgentExpired means that the agent shows an expired certificate, and so serves no one.
	AgentExpired
	// AgentMayBeWell covers everything else, a failure on our own side included.
	AgentMayBeWell
)

// String completes the sentence "the agent …".
func (s AgentState) String() string {
	return [...]string{"refuses connections", "is silent", "shows an expired certificate", "is running"}[s]
}

// LookAtAgent starts a handshake with the agent at an address. A live agent
// refuses us in the end, but by then it has shown its certificate.
func LookAtAgent(address string, timeout time.Duration) AgentState {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	paused := daemon.WatchForPause()
	// Nothing is sent over this connection, and it can never show an agent to be healthy.
	conn, err := network.Dial(ctx, network.TCP(address), &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // see above
		VerifyConnection:   protocol.CheckNotExpired,
	})
	if err == nil {
		_ = conn.Close()
	}
	switch _, isDNS := errors.AsType[*net.DNSError](err); {
	case paused() || isDNS:
	case errors.Is(err, syscall.ECONNREFUSED):
		return AgentRefuses
	case network.IsTimeout(err):
		return AgentSilent
	case errors.Is(err, protocol.ErrExpired):
		return AgentExpired
	}
	return AgentMayBeWell
}

// fallBack keeps a gate that cannot tell from hiding a dead agent.
func fallBack(address string, unknown Result) Result {
	if state := LookAtAgent(address, FallbackTimeout); state != AgentMayBeWell {
		return Resultf(Unhealthy, "the agent at %s %s, and %s", address, state, unknown.Cause)
	}
	return unknown
}
