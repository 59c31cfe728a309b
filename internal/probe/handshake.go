package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"syscall"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
)

// An AgentState is what a TLS handshake with the agent itself shows, without the gate.
type AgentState int

// The states.
const (
	// AgentUnknown means that the handshake failed for another reason than those below. That may
	// be a fault on our side, or an agent that hangs up because it is at its connection limit.
	AgentUnknown AgentState = iota
	// AgentExited means that nothing listens at the address.
	AgentExited
	// AgentSilent means that the handshake got no answer, as from a frozen agent.
	AgentSilent
	// AgentExpired means that the agent shows an expired certificate, and so serves no one.
	AgentExpired
	// AgentRuns means that the agent shows a certificate that has not expired.
	AgentRuns
)

// String completes the sentence "the agent …".
func (s AgentState) String() string {
	return [...]string{
		"may be running", "refuses connections", "is silent", "shows an expired certificate", "is running",
	}[s]
}

// IsDown reports whether the agent cannot serve anyone at the address.
func (s AgentState) IsDown() bool { return s != AgentRuns && s != AgentUnknown }

// Handshake starts a TLS handshake with the agent at an address, and waits until ctx ends.
// A live agent refuses us in the end, but by then it has shown its certificate.
func Handshake(ctx context.Context, address string) AgentState {
	// A pause of this process would make a running agent seem silent.
	paused := daemon.WatchForPause()
	showedCertificate := false
	// Nothing is sent over this connection, and it can never show an agent to be healthy.
	conn, err := network.Dial(ctx, network.TCP(address), &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // see above
		VerifyConnection: func(state tls.ConnectionState) error {
			showedCertificate = true
			return protocol.CheckNotExpired(state)
		},
	})
	if err == nil {
		_ = conn.Close()
	}
	wasPaused := paused()
	_, isDNS := errors.AsType[*net.DNSError](err)
	switch {
	case errors.Is(err, protocol.ErrExpired):
		return AgentExpired
	case showedCertificate:
		return AgentRuns
	case wasPaused || isDNS:
		return AgentUnknown
	case errors.Is(err, syscall.ECONNREFUSED):
		return AgentExited
	case network.IsTimeout(err):
		return AgentSilent
	}
	return AgentUnknown
}

// fallBack tries the agent itself after a check that could not tell, so that a broken gate cannot hide a dead agent.
func fallBack(address string, unknown Result) Result {
	ctx, cancel := context.WithTimeout(context.Background(), FallbackTimeout)
	defer cancel()
	if state := Handshake(ctx, address); state.IsDown() {
		return Resultf(Unhealthy, "the agent at %s %s, and %s", address, state, unknown.Cause)
	}
	return unknown
}
