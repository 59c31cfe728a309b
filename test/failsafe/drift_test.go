package failsafe_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAnAgentThatMovesIsFollowedWithNoNewConfig(t *testing.T) {
	t.Parallel()
	n := attach(t, startAgent(t, rig.ConsulOptions{}))
	n.startHeartbeat(t)
	agent, port := n.Nomad, rig.Port(t)
	agent.Kill() // which leaves its old services behind
	rig.Edit(t, filepath.Join(agent.ConfigDir, "nomad.hcl"), fmt.Sprint("http = ", agent.HTTP), fmt.Sprint("http = ", port))
	agent.HTTP = port
	agent.Start(t)
	rig.Eventually(t, "DNS has the new port alone", rig.All(n.inDNS, n.ownService("warning", agent.Address()+" is running, but")))

	agent.Signal(t, syscall.SIGSTOP)
	rig.Within(t, frozenWithin, "frozen, it leaves DNS", n.outOfDNS)
	agent.Signal(t, syscall.SIGCONT)
	rig.Eventually(t, "woken, it returns", n.inDNS)
	n.heartbeat.Kill()
	agent.Kill()
	rig.Within(t, killedWithin, "killed, it leaves DNS", n.outOfDNS)
}

func TestBehindNATTheBindAddressIsChecked(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{OnlyPassing: true})
	agent, outside := rig.NewNomad(t, rig.NomadOptions{Consul: consul, AlsoClient: true}), rig.Port(t)
	rig.Edit(t, filepath.Join(agent.ConfigDir, "nomad.hcl"), `http = "127.0.0.1"`, fmt.Sprintf(`http = "127.0.0.9:%d"`, outside)) // where nothing listens
	agent.Start(t)
	agent.AwaitHealthy(t)
	n := attach(t, agent)
	inDNS := rig.All(consul.Resolves("http.nomad", outside), consul.Resolves("nomad-client", outside))
	rig.Eventually(t, "Nomad registers itself", inDNS)
	stop := rig.Throughout(t, "the agent is in DNS", inDNS)
	n.startHeartbeat(t)
	rig.Eventually(t, "Consul dials the bind address", consul.API().Answers("/v1/agent/checks", "TCP connect "+agent.Address()+": Success"))
	n.Gate.Kill()
	rig.Eventually(t, "the heartbeat misses the gate", n.ownService("warning"))
	n.heartbeat.Kill()
	stop()
	agent.Kill()
	rig.Within(t, killedWithin, "the killed agent leaves DNS", n.outOfDNS)
}

// The three servers share one Consul agent, so each heartbeat must also keep to its own services.
func TestFollowersOutliveAFrozenLeaderAndLeaveHTTPWithoutAQuorum(t *testing.T) {
	t.Parallel()
	consul, ca := rig.StartConsul(t, rig.ConsulOptions{OnlyPassing: true}), rig.NomadCA(t)
	var nodes []*node
	for i := range 3 {
		agent := rig.NewNomad(t, rig.NomadOptions{Name: fmt.Sprint("server-", i), CA: ca, Expect: 3, Consul: consul})
		agent.Start(t)
		nodes = append(nodes, attach(t, agent))
	}
	for _, n := range nodes {
		n.Nomad.AwaitHealthy(t)
		n.startHeartbeat(t)
	}
	rig.Eventually(t, "every check passes", consul.Passing(3*7))
	for i, n := range nodes {
		if n.Nomad.API().Answers("/v1/status/leader", rig.Loopback(n.Nomad.RPC))() == nil {
			nodes[0], nodes[i] = nodes[i], nodes[0]
		}
	}
	leader, second, third := nodes[0].Nomad, nodes[1].Nomad, nodes[2].Nomad
	has := func(service string, port int) func() error {
		return func() error {
			ports, err := consul.Lookup(service)
			if err == nil && !slices.Contains(ports, port) {
				err = fmt.Errorf("%s has only the ports %v", service, ports)
			}
			return err
		}
	}
	alive := rig.All(has("rpc.nomad", third.RPC), has("serf.nomad", third.Serf))
	rig.Eventually(t, "Nomad's own checks have passed too", rig.All(alive, has("rpc.nomad", second.RPC), has("serf.nomad", second.Serf)))
	rig.Throughout(t, "a live server is in rpc and serf", alive)

	leader.Signal(t, syscall.SIGSTOP)
	frozen := time.Now()
	nodes[1].Probe(t, "--liveness").Exits(t, 0, "healthy")
	rig.Within(t, frozenWithin-time.Since(frozen), "only the leader leaves", consul.Resolves("nomad", second.HTTP, second.RPC, second.Serf, third.HTTP, third.RPC, third.Serf))
	second.Signal(t, syscall.SIGSTOP)
	rig.Within(t, frozenWithin, "without a quorum no server is in http", consul.Resolves("nomad", third.RPC, third.Serf))
}
