package up_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// TestALiveCluster runs its parts one after another on one agent, which must never leave DNS.
func TestALiveCluster(t *testing.T) {
	t.Parallel()
	agent := startAgent(t, rig.ConsulOptions{ACL: true, TLS: true, NoScripts: true}, true)
	before := newNode(t, agent).agentFiles(t)
	stop := rig.Throughout(t, "the agent is in DNS", inDNS(agent))
	t.Run("without systemd", func(t *testing.T) { testWithoutSystemd(t, newNode(t, agent)) })
	t.Run("with units", func(t *testing.T) { testWithUnits(t, newMachine(t, agent)) })
	t.Run("roll-back", func(t *testing.T) { testRollBack(t, newMachine(t, agent)) })
	t.Run("roll-back with Vault", func(t *testing.T) { testRollBackKeepsTheSecretID(t, newMachine(t, agent)) })
	t.Run("the issuer's variables", func(t *testing.T) { testIssuerVariables(t, newMachine(t, agent)) })
	t.Run("node CA", func(t *testing.T) { testNodeCA(t, newMachine(t, agent)) })
	t.Run("identity CA", func(t *testing.T) { testIdentityCA(t, newNode(t, agent)) })
	t.Run("a host with no agent", func(t *testing.T) { testAHostWithNoAgent(t, newMachine(t, agent)) })
	t.Run("the key publisher", func(t *testing.T) { testThePublisherBesideAChecker(t, newMachine(t, agent)) })
	t.Run("several checkers", func(t *testing.T) { testSeveralCheckers(t, newMachine(t, agent)) })
	t.Run("refusals", func(t *testing.T) { testRefusals(t, agent) })
	stop()
	rig.Equal(t, newNode(t, agent).agentFiles(t), before)
	rig.Lacks(t, agent.Log()+agent.Consul.Log(), "Reloading configuration", "Caught signal")
}

func testWithoutSystemd(t *testing.T, n *node) {
	empty := rig.Snapshot(t, n.Dir)
	n.Healthcert(t, "down").Exits(t, 0, "Nothing to do")
	n.Healthcert(t, append([]string{"up"}, n.firstFlags()...)...).Exits(t, 2, "add --no-start")
	dry := runJSON(t, n.Healthcert(t, append([]string{"up", "--dry-run"}, n.firstFlags()...)...), 0)
	rig.Equal(t, dry.Changed, true)
	rig.Equal(t, dry.Checker, "consul")
	rig.Equal(t, rig.Snapshot(t, n.Dir), empty)

	programs := startPrinted(t, n.up(t, n.firstFlags()...).Must(t))
	rig.Equal(t, len(programs), 3)
	rig.Eventually(t, "the node is checked", rig.All(n.attached, n.Healthcert(t, "verify").ExitsWith(t, 0)))

	files := rig.Snapshot(t, n.Config, n.Identity, filepath.Join(n.Dir, "heartbeat.env"), filepath.Join(n.StateDir, "bootstrap.json"))
	rig.Equal(t, runJSON(t, n.up(t, n.firstFlags()...), 0).Changed, false)
	rig.Equal(t, runJSON(t, n.up(t, "--dry-run"), 0).Changed, false)
	rig.Equal(t, rig.Snapshot(t, n.Config, n.Identity, filepath.Join(n.Dir, "heartbeat.env"), filepath.Join(n.StateDir, "bootstrap.json")), files)

	// The heartbeat's service under the old name goes once the heartbeat runs under the new one.
	renamed := n.up(t, "--node", "renamed", "--ca-key", n.Nomad.CA.KeyFile).Exits(t, 0, "Restart the heartbeat").Stdout
	for _, program := range programs {
		program.Kill()
	}
	programs = startPrinted(t, renamed)
	rig.Eventually(t, "only the new name is left", rig.All(n.attached, n.consul.API().Answers("/v1/agent/checks", "heartbeat-renamed")))

	// If it is never restarted, down finds the checks under the old name.
	n.up(t, "--node", "again", "--ca-key", n.Nomad.CA.KeyFile).Must(t)
	n.Healthcert(t, "down", "--purge").Exits(t, 1, "the heartbeat is still running")

	n.Healthcert(t, "down").Exits(t, 0, "The heartbeat is still running", `"healthprobe heartbeat", healthgate and "healthcert renew"`)
	rig.Eventually(t, "the heartbeat attaches again", n.consul.Resolves("healthcert", 0))
	for _, program := range programs {
		rig.Equal(t, program.Stop(t), 0)
	}
	rig.Lacks(t, n.Healthcert(t, "down").Exits(t, 0, "our checks from Consul").Stdout, "still running")
	rig.Eventually(t, "Consul has nothing of ours", n.detached)
	rig.Equal(t, runJSON(t, n.Healthcert(t, "down"), 0).Changed, false)
	n.Healthcert(t, "status").Must(t)

	n.Healthcert(t, "down", "--purge").Must(t)
	rig.Equal(t, rig.Snapshot(t, n.Dir), empty)
}

func testWithUnits(t *testing.T, m *machine) {
	output := m.healthcert(t, "up", m.firstFlags()...).Exits(t, 0, "node-1 is up, with the checker consul.")
	rig.Equal(t, output.Stderr, "")
	rig.Must(t, m.attached())
	rig.Contains(t, rig.Read(t, m.path("etc/healthcert/healthcert.hcl")), `"healthprobe"`)
	units, gatePID, heartbeatPID := m.units(), m.pid(gate), m.pid(heartbeat)
	rig.Contains(t, m.takeCalls(), gate, renewer, heartbeat)

	rig.Equal(t, runJSON(t, m.healthcert(t, "up"), 0).Changed, false)
	rig.Equal(t, m.takeCalls(), "")

	// A new token file changes the heartbeat's arguments alone, whether up or bootstrap writes them.
	for _, command := range []string{"up", "bootstrap"} {
		m.healthcert(t, command, "--consul-token-file", newNode(t, m.Nomad).tokenFile).Must(t)
		m.healthcert(t, "up").Must(t)
		rig.Lacks(t, m.takeCalls(), gate, renewer)
		rig.Equal(t, m.pid(gate), gatePID)
		rig.Equal(t, m.pid(heartbeat) == heartbeatPID, false)
		heartbeatPID = m.pid(heartbeat)
	}

	m.healthcert(t, "down", "--dry-run").Exits(t, 0, "would stop")
	rig.Equal(t, m.units(), units)
	// With the heartbeat's token gone, down needs the operator's, and never takes Nomad's.
	m.healthcert(t, "up", "--consul-token-file", m.tokenFile).Must(t)
	rig.Must(t, os.Remove(m.tokenFile))
	m.healthcert(t, "down").Exits(t, 1, "still in Consul", "CONSUL_HTTP_TOKEN")
	m.healthcert(t, "down").With("CONSUL_HTTP_TOKEN="+m.consul.RootToken).Exits(t, 0, "node-1 is down.")
	rig.Equal(t, m.units(), "")
	rig.Eventually(t, "Consul has nothing of ours", m.detached)
	m.healthcert(t, "down").Exits(t, 0, "Nothing to do")
}

func testRollBack(t *testing.T, m *machine) {
	before := m.files(t)
	isAsBefore := func(units string, consul func() error) {
		t.Helper()
		rig.Equal(t, m.files(t), before)
		rig.Equal(t, m.units(), units)
		rig.Eventually(t, "Consul is as it was", consul)
	}

	// With no gate there is no verdict, though the heartbeat has attached.
	mend := m.breakUnit(t, gate)
	up := m.healthcert(t, "up", append(m.firstFlags(), "--wait", "10m")...).Start(t)
	up.Await(t, "the heartbeat attaches", m.consul.API().Answers("/v1/agent/checks", "healthcert-verdict-", "healthcert-heartbeat-"))
	up.Signal(t, syscall.SIGTERM)
	rig.Equal(t, up.Wait(t), 1)
	rig.Contains(t, up.Log(), "terminated", "Rolled back")
	isAsBefore("", m.detached)
	mend()

	// With no heartbeat, verify fails.
	mend = m.breakUnit(t, heartbeat)
	failed := runJSON(t, m.healthcert(t, "up", append(m.firstFlags(), "--wait", "3s")...), 1)
	rig.Equal(t, failed.Changed, false)
	isAsBefore("", m.detached)
	mend()

	// A node that was up goes on as it was, with its earlier identity.
	m.healthcert(t, "up", m.firstFlags()...).Must(t)
	before = m.files(t)
	units := m.units()
	defer m.breakUnit(t, relay)()
	m.healthcert(t, "up", "--checker", "http", "--relay-listen", rig.Addr(t), "--node", "renamed", "--ca-key", m.Nomad.CA.KeyFile, "--wait", "3s").
		Exits(t, 1, "issued", "did not come up within 3s", "Rolled back")
	isAsBefore(units, m.attached)
	rig.Eventually(t, "verify passes", m.healthcert(t, "verify").ExitsWith(t, 0))
	m.healthcert(t, "down").Must(t)
}

func testRollBackKeepsTheSecretID(t *testing.T, m *machine) {
	vault := rig.StartVault(t)
	vault.MountDelegate(t, "pki", m.Nomad.CA)
	vault.EnableAuth(t, "approle", "approle")
	role := vault.AddAppRole(t, "approle", "node-1", "pki")
	role.SecretIDFile = rig.Write(t, filepath.Join(rig.Dir(t), "wrapped"), vault.Wrap(t, role.Path+"/secret-id", nil))
	block := vault.IssuerBlock("pki", strings.Replace(role.Block(), "{", "{\n  secret_id_wrapped = true", 1))
	flags := append(m.paths(), "--consul-token-file", m.tokenFile, "--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), block))

	mend := m.breakUnit(t, gate)
	m.healthcert(t, "up", append(flags, "--wait", "1s")...).Exits(t, 1, "issued", "Rolled back")
	rig.Lacks(t, m.files(t), m.Identity)
	mend()
	m.healthcert(t, "up", flags...).Exits(t, 0, "issued") // the wrapping token is spent
	m.healthcert(t, "down").Must(t)
}
