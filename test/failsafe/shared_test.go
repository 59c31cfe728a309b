package failsafe_test

// In these tests several Nomad agents are within one heartbeat's sight, and its verdict must be about its own.

import (
	"fmt"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// startThreeHosts starts three servers with the same ports, which all register in a Consul on a fourth host.
// Their heartbeats do not run yet. The leader is first.
func startThreeHosts(t *testing.T) (nodes []*node) {
	t.Helper()
	lan, ca := rig.NewLAN(t), rig.NomadCA(t)
	consul, hosts := startConsul(t, lan.Host), []rig.Host{lan.Join(t), lan.Join(t), lan.Join(t)}
	// Without checks_use_advertise, Nomad's own checks would dial Consul's host.
	extra := fmt.Sprintf(`
consul { checks_use_advertise = true }
server {
  server_join { retry_join = [%q] }
}`, hosts[0].IP)
	for i, host := range hosts {
		agent := rig.NewNomad(t, rig.NomadOptions{
			Name: fmt.Sprint("server-", i), CA: ca, Expect: 3, Consul: consul, Host: host, Extra: extra,
		})
		agent.Start(t)
		nodes = append(nodes, attach(t, agent))
	}
	leaderFirst(t, nodes)
	return nodes
}

func raftIndex(t *testing.T, consul *rig.Consul) int {
	t.Helper()
	var self struct {
		Stats struct {
			Raft struct {
				Index int `json:"last_log_index,string"`
			}
		}
	}
	rig.Must(t, getJSON(consul.API(), "/v1/agent/self", &self))
	return self.Stats.Raft.Index
}

func TestServersThatShareAConsulAgentEachHaveTheirOwnVerdict(t *testing.T) {
	t.Parallel()
	nodes := startThreeHosts(t)
	healthy, cutOff, consul := nodes[:2], nodes[2], nodes[0].consul
	first, second, third := lanAddress(nodes[0].Nomad), lanAddress(nodes[1].Nomad), lanAddress(cutOff.Nomad)
	rig.Eventually(t, "Nomad registers itself", dnsIs(consul, servers, first, second, third))
	rig.Throughout(t, "the healthy two are in DNS", dnsHas(consul, servers, first, second))

	t.Log("Only the server that is cut off has a heartbeat.")
	stop := rig.Throughout(t, "the other two have no check of ours",
		rig.All(lacksCheck(consul, first, anyCheck), lacksCheck(consul, second, anyCheck)))
	cutOff.startHeartbeat(t)
	cutOff.Host.Partition(t, healthy[0].Host, healthy[1].Host)
	rig.Within(t, frozenWithin, "the server that is cut off leaves DNS", dnsIs(consul, servers, first, second))
	stop()

	t.Log("All three have one.")
	rig.Throughout(t, "it stays out", dnsIs(consul, servers, first, second))
	for _, n := range healthy {
		n.startHeartbeat(t)
	}
	rig.Eventually(t, "all three are in rpc and serf",
		rig.All(consul.Resolves("rpc.nomad", 4647, 4647, 4647), consul.Resolves("serf.nomad", 4648, 4648, 4648)))
	healthy[0].Healthcert(t, "verify").Must(t)
	before := raftIndex(t, consul)
	holds(t, 5*time.Second, "each verdict is from the server's own heartbeat", rig.All(
		hasCheck(consul, first, verdictCheck, "passing", healthy[0].Nomad.Name),
		hasCheck(consul, second, verdictCheck, "passing", healthy[1].Nomad.Name),
		hasCheck(consul, third, verdictCheck, "critical", cutOff.Nomad.Name)))
	// Consul makes a few writes of its own. Heartbeats that overwrite each other make about a hundred.
	if writes := raftIndex(t, consul) - before; writes > 5 {
		t.Errorf("Consul made %d Raft writes in 5 s at rest", writes)
	}
}

func TestAnotherClientOnTheHostIsNeverTouched(t *testing.T) {
	t.Parallel()
	consul, server := startConsul(t, rig.Host{}), rig.StartNomad(t, rig.NomadOptions{})
	options := rig.NomadOptions{Join: server, Consul: consul, Extra: "consul { client_auto_join = false }"}
	ours := rig.StartNomad(t, options)
	options.Name = "node-2"
	other := rig.StartNomad(t, options)
	rig.Eventually(t, "both register themselves", consul.Resolves(clients, ours.HTTP, other.HTTP))
	rig.Throughout(t, "the other client is in DNS, with no check of ours",
		rig.All(dnsHas(consul, clients, other.Address()), lacksCheck(consul, other.Address(), anyCheck)))
	n := attach(t, ours)
	n.startHeartbeat(t)

	ours.Kill()
	onlyTheOther := consul.Resolves(clients, other.HTTP)
	rig.Within(t, killedWithin, "the killed client leaves DNS", onlyTheOther)
	time.Sleep(3 * time.Second) // a few beats in which the other client is the only live one

	editConfig(t, ours, fmt.Sprintf("[%q]", rig.Loopback(server.RPC)), "[]") // which makes a client unhealthy
	ours.Start(t)
	rig.Eventually(t, "the restarted client is out for its health alone", rig.All(
		hasCheck(consul, ours.Address(), tcpCheck, "passing"),
		hasCheck(consul, ours.Address(), verdictCheck, "critical", "500"), onlyTheOther))
	time.Sleep(2 * time.Second) // and a few with that verdict
}

func TestANeighboursAnswerNeverCounts(t *testing.T) {
	t.Parallel()
	lan := rig.NewLAN(t)
	consul := startConsul(t, lan.Host)
	agent := startServer(t, rig.NomadOptions{Consul: consul, Host: lan.Host})
	healthy := rig.NewNomad(t, rig.NomadOptions{Name: "healthy", CA: agent.CA, Host: lan.Join(t)})
	leaderless := rig.NewNomad(t, rig.NomadOptions{Name: "leaderless", CA: agent.CA, Host: lan.Join(t), Expect: 3})
	healthy.Start(t)
	leaderless.Start(t)
	n := attach(t, agent)
	n.startHeartbeat(t)

	stop := rig.Throughout(t, "the healthy agent is in DNS", dnsIs(consul, servers, lanAddress(agent)))
	rig.Edit(t, n.Config, agent.Address(), lanAddress(leaderless))
	rig.Eventually(t, "the gate passes on the neighbour's failure", n.Probe(t).ExitsWith(t, 2))
	rig.Eventually(t, "the heartbeat cannot tell", n.ownService("warning", "cannot tell", lanAddress(leaderless)))
	time.Sleep(4 * time.Second) // for a failure that had counted to be confirmed
	stop()

	rig.Edit(t, n.Config, lanAddress(leaderless), lanAddress(healthy))
	rig.Eventually(t, "the gate passes on the neighbour's success", n.Probe(t).ExitsWith(t, 0))
	rig.Eventually(t, "the heartbeat cannot tell", n.ownService("warning", "cannot tell", lanAddress(healthy)))
	n.freeze(t)
	rig.Within(t, frozenWithin, "the frozen agent leaves DNS", dnsIs(consul, servers))
}
