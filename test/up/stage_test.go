package up_test

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A stagedMachine is a machine beside an agent that starts with verify_https_client off.
type stagedMachine struct{ *machine }

func (m stagedMachine) isStaged(t *testing.T) bool { return isStaged(t, m.node) }

func isStaged(t *testing.T, n *node) bool {
	t.Helper()
	var record struct {
		Format int
		Staged bool
	}
	rig.Must(t, json.Unmarshal([]byte(rig.Read(t, filepath.Join(n.StateDir, "bootstrap.json"))), &record))
	rig.Equal(t, record.Format, 2)
	return record.Staged
}

func (m stagedMachine) restartNomad(t *testing.T) {
	t.Helper()
	m.Nomad.Stop(t)
	m.Nomad.Start(t)
	m.Nomad.AwaitHealthy(t)
	rig.Eventually(t, "the heartbeat has attached again", m.attached)
}

// Each part starts from the state that the one before left.
func TestStaging(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true})
	agent := rig.StartNomad(t, rig.NomadOptions{Open: true, Consul: consul, ConsulToken: consul.NomadToken(t)})
	rig.Eventually(t, "Nomad registers itself", consul.API().Answers("/v1/catalog/service/nomad", `"http"`, `"rpc"`, `"serf"`))
	m := stagedMachine{newMachine(t, agent)}
	part := func(name string, run func(*testing.T)) {
		if !t.Run(name, run) {
			t.FailNow()
		}
	}
	part("plain up refuses", m.plainUpRefuses)
	part("bootstrap", m.bootstrap)
	part("up --stage", m.stage)
	part("only the HTTP port is excused", m.excusesOnlyHTTP)
	part("on in the files alone", m.onInFilesAlone)
	m.restartNomad(t)
	part("on", m.on)
	part("off in the files alone", m.offInFilesAlone)
	agent.SetVerifyHTTPSClient(t, false)
	m.restartNomad(t)
	part("off again", m.offAgain)
}

func (m stagedMachine) plainUpRefuses(t *testing.T) {
	tlsFile := filepath.Join(m.Nomad.ConfigDir, "tls.json")
	rig.Edit(t, tlsFile, `"rpc": true`, `"rpc": false`)
	m.healthcert(t, "up", append(m.firstFlags(), "--stage")...).Exits(t, 1, "TLS off on its RPC port", "Nothing was written")
	rig.Edit(t, tlsFile, `"rpc": false`, `"rpc": true`)

	before := m.files(t)
	refusal := runJSON(t, m.healthcert(t, "up", m.firstFlags()...), 1)
	rig.Equal(t, len(refusal.Problems), 1)
	rig.Contains(t, refusal.Problems[0].What, "verify_https_client off")
	rig.Contains(t, refusal.Problems[0].Fix, "healthcert up", m.StateDir, "--stage")
	for _, flag := range []string{"--dry-run", "--no-start"} {
		m.healthcert(t, "up", append(m.firstFlags(), flag)...).Exits(t, 1, "--stage", "Nothing was written")
	}
	rig.Equal(t, runJSON(t, m.healthcert(t, "up", append(m.firstFlags(), "--stage", "--dry-run")...), 0).Changed, true)
	m.healthcert(t, "up", "--stage", "--agent-ca", m.Nomad.CAFile).Exits(t, 2, "--stage is for a node with an agent")
	rig.Equal(t, m.files(t), before)
	rig.Equal(t, m.takeCalls(), "")
}

func (m stagedMachine) bootstrap(t *testing.T) {
	n := newNode(t, m.Nomad)
	n.Bootstrap(t, "--node-ca", "--checker", "haproxy").Exits(t, 0, "verify_https_client off", "--stage")
	n.StartGate(t)
	n.Healthcert(t, "verify").Exits(t, 1, "LEAK", "up --no-start --stage")

	n.Bootstrap(t, "--stage").Exits(t, 0, "This node is staged")
	n.Bootstrap(t).Exits(t, 0, "This node is staged")
	n.Healthcert(t, "verify").Exits(t, 0, "the node is staged")
}

func (m stagedMachine) stage(t *testing.T) {
	var outcome struct{ Steps []string }
	result := m.healthcert(t, "up", append(m.firstFlags(), "--stage", "--json")...).Exits(t, 0, "node-1 is up")
	rig.Must(t, json.Unmarshal([]byte(result.Stdout), &outcome))
	rig.Contains(t, strings.Join(outcome.Steps, "\n"), "staged", "turn verify_https_client on", "restart Nomad", "run healthcert up")
	rig.Lacks(t, result.Output(), "and the identity can ask nothing else")
	rig.Must(t, m.attached())
	m.healthcert(t, "verify").Exits(t, 0, "the node is staged", "turn verify_https_client on")

	rig.Equal(t, runJSON(t, m.healthcert(t, "up"), 0).Changed, false)
	m.healthcert(t, "up", "--checker", "http", "--relay-listen", rig.Addr(t)).Exits(t, 0, "This node is staged")
	m.healthcert(t, "down").Must(t)
	m.healthcert(t, "up").Exits(t, 0, "This node is staged")
}

func (m stagedMachine) excusesOnlyHTTP(t *testing.T) {
	n := newNode(t, m.Nomad)
	n.Bootstrap(t, "--node-ca", "--checker", "haproxy", "--stage").Must(t)
	n.StartGate(t)
	results := func(code int) map[string]string {
		var report struct {
			Checks []struct{ Caller, Target, Result string }
		}
		rig.Must(t, json.Unmarshal([]byte(n.Healthcert(t, "verify", "--json").Exits(t, code).Stdout), &report))
		first := map[string]string{}
		for _, row := range report.Checks {
			if row.Caller == "identity consul" && first[row.Target] == "" {
				first[row.Target] = row.Result
			}
		}
		return first
	}
	got := results(0)
	rig.Equal(t, got["gate"]+" "+got["agent HTTP"]+" "+got["agent RPC"], "pass skipped pass")

	n.Gate.Kill()
	got = results(1)
	rig.Equal(t, got["gate"]+" "+got["agent HTTP"]+" "+got["agent RPC"], "unknown skipped unknown")
}

func (m stagedMachine) onInFilesAlone(t *testing.T) {
	m.Nomad.SetVerifyHTTPSClient(t, true)
	m.Nomad.Signal(t, syscall.SIGHUP)
	m.Nomad.Await(t, "Nomad has reloaded", m.Nomad.Logged("Reloading configuration"))

	m.healthcert(t, "up").Exits(t, 0, "This node is staged", "restart Nomad, which has not loaded")
	m.healthcert(t, "verify").Exits(t, 0, "restart Nomad, which has not loaded")
	other := newNode(t, m.Nomad)
	other.up(t, other.firstFlags()...).Exits(t, 1, "has not loaded", "systemctl restart nomad", "--stage", "Nothing was written")

	// This is a new node from a launch template that still has the flag.
	other.Bootstrap(t, "--node-ca", "--checker", "haproxy", "--stage").Must(t)
	rig.Equal(t, isStaged(t, other), false)
}

func (m stagedMachine) on(t *testing.T) {
	m.healthcert(t, "verify").Exits(t, 0, "still staged", "run healthcert up")
	rig.Equal(t, runJSON(t, m.healthcert(t, "up", "--dry-run"), 0).Changed, true)
	rig.Equal(t, m.isStaged(t), true)

	rig.Lacks(t, m.healthcert(t, "up").Exits(t, 0, "and the identity can ask nothing else").Output(), "staged")
	rig.Equal(t, m.isStaged(t), false)
	m.healthcert(t, "up", "--stage").Must(t) // as from a playbook that keeps the flag
	rig.Lacks(t, m.healthcert(t, "verify").Must(t), "staged")
}

func (m stagedMachine) offInFilesAlone(t *testing.T) {
	m.Nomad.SetVerifyHTTPSClient(t, false)
	m.healthcert(t, "verify").Exits(t, 1, "after its next restart", "healthcert up --stage")
	m.healthcert(t, "up").Exits(t, 0, "after its next restart")

	m.healthcert(t, "up", "--stage").Must(t)
	m.healthcert(t, "up").Exits(t, 0, "This node is staged")
	m.healthcert(t, "verify").Exits(t, 0, "still staged")

	m.Nomad.SetVerifyHTTPSClient(t, true)
	m.healthcert(t, "up").Must(t)
	rig.Equal(t, m.isStaged(t), false)
}

func (m stagedMachine) offAgain(t *testing.T) {
	m.healthcert(t, "verify").Exits(t, 1, "LEAK", "turn on verify_https_client", "healthcert up --stage")
	m.healthcert(t, "up").Exits(t, 1, "--stage", "Nothing was written")
	m.healthcert(t, "up", "--stage").Must(t)
	m.healthcert(t, "verify").Must(t)
}
