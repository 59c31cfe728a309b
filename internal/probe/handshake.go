package probe

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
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

// A Greeting is what a TLS handshake with the agent shows to a caller that has no certificate.
// Nothing in it is verified, so it may make a verdict worse, and never better.
type Greeting struct {
	State AgentState
	// Chain is the certificate that the agent has loaded, leaf first. It is nil unless the agent has shown one.
	Chain []*x509.Certificate
	// VerifyHTTPSClient is the setting that the agent runs with, whatever its files say now.
	VerifyHTTPSClient nomad.Switch
}

// Handshake starts a TLS handshake with the agent at an address, and waits until ctx ends.
// A live agent may refuse us in the end, but by then it has shown its certificate.
func Handshake(ctx context.Context, address string) (g Greeting) {
	// A pause of this process would make a running agent seem silent.
	paused := daemon.WatchForPause()
	// Nothing is sent over this connection, and it can never show an agent to be healthy.
	conn, err := network.Dial(ctx, network.TCP(address), &tls.Config{
		InsecureSkipVerify: true, //nolint:gosec // see above
		VerifyConnection: func(state tls.ConnectionState) error {
			g.Chain = state.PeerCertificates
			return nil
		},
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			g.VerifyHTTPSClient = nomad.On
			return &tls.Certificate{}, nil
		},
	})
	if err == nil {
		_ = conn.Close()
		g.VerifyHTTPSClient = cmp.Or(g.VerifyHTTPSClient, nomad.Off)
	}
	g.State = stateOf(g.Chain, err, paused())
	return g
}

// stateOf says what a handshake means that showed chain, and ended with err.
func stateOf(chain []*x509.Certificate, err error, wasPaused bool) AgentState {
	_, isDNS := errors.AsType[*net.DNSError](err)
	switch {
	case len(chain) > 0 && time.Now().After(chain[0].NotAfter):
		return AgentExpired
	case len(chain) > 0:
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
	if state := Handshake(ctx, address).State; state.IsDown() {
		return Resultf(Unhealthy, "the agent at %s %s, and %s", address, state, unknown.Cause)
	}
	return unknown
}
