package check_test

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAServerThatWaitsForItsQuorum(t *testing.T) {
	t.Parallel()
	const noLeader = "No cluster leader"
	first := rig.NewNomad(t, rig.NomadOptions{CA: rig.NewCA(t), Expect: 2})
	first.Start(t)
	m := newMachine(t, first)
	m.startRealUp(t, "--allow", "health=lb-1")
	host := m.newBalancer(t, "--delegate", filepath.Dir(first.CA.Delegate(t, "lb-1").CertFile))

	// Each of these takes the 5 s that Nomad needs to say that it has no leader.
	table := m.healthcert(t, "verify", "--all").Start(t)
	fromHost := host.healthcert(t, "verify").Start(t)
	m.oneProblem(t, noLeader, "nomad server members")
	rig.Equal(t, table.Wait(t), 1)
	rig.Lacks(t, table.Log(), "500 from")
	rig.Equal(t, fromHost.Wait(t), 0) // that host is well
	rig.Contains(t, fromHost.Log(), "note  gate "+m.GateAddress, noLeader, "on that node:")
	rig.Contains(t, accepts(t, m.healthcert(t, "up")), noLeader)

	second := rig.NewNomad(t, rig.NomadOptions{Name: "node-2", CA: first.CA, Expect: 2})
	second.Start(t)
	second.CLI(t, "server", "join", rig.Loopback(first.Serf)).Must(t)
	first.AwaitHealthy(t)
	m.healthcert(t, "verify").Must(t)
	rig.Lacks(t, host.healthcert(t, "verify").Must(t), noLeader)

	t.Log("The other host also tells an expired certificate from a wrong gate.")
	renewAgent(t, first, endsIn(-time.Hour))
	first.Signal(t, syscall.SIGHUP)
	host.willSay(t, "GET /v1/agent/health", "fail", "its certificate has expired", "on that node:")
}

func TestWhatHasStoppedIsTheOneProblem(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{NoScripts: true})
	agent := rig.StartNomad(t, rig.NomadOptions{Consul: consul})
	rig.Eventually(t, "Nomad registers itself", consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf))
	n := newNode(t, agent)
	n.setUp(t, "--checker", "consul", "--checker", "http", "--relay-listen", rig.Addr(t))
	n.startGate(t)
	heartbeat := n.start(t, "healthprobe heartbeat")
	n.start(t, "healthprobe relay")
	n.awaitWell(t)

	heartbeat.Stop(t)
	n.oneProblem(t, "the heartbeat has stopped", "systemctl restart healthprobe-heartbeat")
	heartbeat = n.start(t, "healthprobe heartbeat")
	n.awaitWell(t)

	n.Gate.Kill()
	n.willSay(t, "http.nomad", "fail", "cannot tell")
	n.oneProblem(t, "the gate is not running", "systemctl restart healthgate")
	n.startGate(t)
	n.awaitWell(t)

	agent.Signal(t, syscall.SIGSTOP)
	n.oneProblem(t, "the Nomad agent is frozen", "systemctl restart nomad")
	agent.Kill()
	n.oneProblem(t, "the Nomad agent is not running", "systemctl start nomad")

	t.Log("A second fault is not taken for an effect of the first.")
	heartbeat.Stop(t)
	n.healthcert(t, "verify").Exits(t, 1, "the Nomad agent is not running", "FAIL  heartbeat")

	t.Log("With Nomad's services gone, the heartbeat's check says to run verify. Verify does not repeat that.")
	agent.Start(t)
	agent.Stop(t)
	n.start(t, "healthprobe heartbeat")
	rig.Eventually(t, "the heartbeat warns", consul.API().Answers("/v1/agent/checks", "healthcert verify"))
	table := n.healthcert(t, "verify", "--all").Exits(t, 1, "Consul shows none of Nomad's own services").Output()
	rig.Lacks(t, table, `"healthcert verify"`)
}
