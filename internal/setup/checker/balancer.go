package checker

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/healthcert/healthcert/internal/network"
)

const (
	// relayPort leaves the two ports after the gate's to the metrics listeners.
	relayPort    = 4652
	livenessPath = "/live"
)

// RelayAddress returns where the relay of the given kind of checker listens. A load
// balancer's is on Nomad's own bind address, and Consul's on loopback.
func (n Node) RelayAddress(kind Kind) string {
	if kind == HTTP && n.Agent.BindHost != "" {
		return cmp.Or(n.RelayListen, network.HostPort{Host: n.Agent.BindHost, Port: relayPort}.String())
	}
	return cmp.Or(n.RelayListen, network.HostPort{Host: network.Loopback(), Port: relayPort}.String())
}

// balancerRelayArgs count "cannot tell" as passing, so that one fault of ours across a fleet does not empty the pool.
func balancerRelayArgs(n Node) []string {
	own := []string{"--listen", n.RelayAddress(HTTP), "--on-unknown", "passing", "--liveness-path", livenessPath}
	return slices.Concat(own, n.probeFlags(), []string{n.agentTarget()})
}

func balancerSteps(n Node) []string {
	return []string{fmt.Sprintf("Point the load balancer's HTTP check at %s, with a timeout of %s. It fails if the relay is down, so never let it terminate instances",
		n.RelayAddress(HTTP), n.checkerTimeout())}
}
