package failsafe_test

// In these tests the agent's bind address refuses connections, and a certificate shows at another address.

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestANeighbourBehindTheAdvertisedLoadBalancerIsNoSignOfLife(t *testing.T) {
	t.Parallel()
	lan := rig.NewLAN(t)
	host, balancer := lan.Join(t), lan.Join(t)
	neighbour := rig.StartNomad(t, rig.NomadOptions{Name: "neighbour", Host: lan.Host})
	advertised := balancer.IP + ":4646"
	balancer.Forward(t, advertised, lanAddress(neighbour))
	n := attach(t, startServer(t, rig.NomadOptions{Consul: startConsul(t, host), Host: host}, advertise(advertised)))
	n.startHeartbeat(t)
	rig.Must(t, dnsIs(n.consul, servers, advertised)())

	n.Nomad.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS", dnsIs(n.consul, "nomad"))
	holds(t, 4*time.Second, "it stays out", dnsIs(n.consul, "nomad"))
	rig.Must(t, hasCheck(n.consul, advertised, verdictCheck, "critical")())
}

func TestAnAgentBehindNATStaysWhenItsWildcardBindIsNarrowed(t *testing.T) {
	t.Parallel()
	host := rig.NewLAN(t).Join(t)
	n := attach(t, startServer(t, rig.NomadOptions{Consul: startConsul(t, host), Host: host}, advertise(publicAddress)))
	n.startHeartbeat(t)

	n.Nomad.Stop(t)
	rig.Write(t, filepath.Join(n.Nomad.ConfigDir, "x-bind.hcl"), fmt.Sprintf("addresses { http = %q }", host.IP))
	n.Nomad.Process = host.Inside(t, rig.Command(rig.Peer(t, "nomad"), "agent", "-config", n.Nomad.ConfigDir)).Start(t)
	inDNS := dnsIs(n.consul, servers, publicAddress)
	rig.Eventually(t, "the heartbeat finds the agent, which the gate misses",
		rig.All(inDNS, hasCheck(n.consul, publicAddress, verdictCheck, "passing", "is running, but the gate says")))
	holds(t, 4*time.Second, "it stays in DNS", inDNS)

	n.Nomad.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS", dnsIs(n.consul, servers))
}
