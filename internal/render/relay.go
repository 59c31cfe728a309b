package render

import (
	"cmp"
	"fmt"
	"net"
	"slices"

	"github.com/healthcert/healthcert/internal/network"
)

const (
	// RelayPort leaves the two ports after the gate's to the metrics listeners.
	RelayPort    = 4652
	livenessPath = "/live"
)

// RelayAddress returns where the relay listens: by default, on Nomad's own bind address.
func (in Input) RelayAddress() string {
	return cmp.Or(in.Listen, network.HostPort{Host: cmp.Or(in.Agent.BindHost, in.Loopback), Port: RelayPort}.String())
}

// relayArgs count "cannot tell" as passing, so that one fault of ours across a fleet does not empty the pool.
func relayArgs(in Input) []string {
	own := []string{"--listen", in.RelayAddress(), "--on-unknown", "passing", "--liveness-path", livenessPath}
	return slices.Concat(own, in.probeFlags(), []string{in.agentTarget()})
}

func relaySteps(in Input) []string {
	where := in.RelayAddress()
	host, port, _ := net.SplitHostPort(where)
	if host == "" || net.ParseIP(host).IsUnspecified() {
		where = "port " + port + " of this node"
	}
	return []string{fmt.Sprintf("Point the load balancer's HTTP check at %s, with a timeout of %s. "+
		"It fails if the relay is down, so never let it terminate instances", where, in.CheckerTimeout())}
}
