package up_test

import (
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

// testAHostWithNoAgent follows docs/load-balancers.md, with m as the load balancer.
func testAHostWithNoAgent(t *testing.T, m *machine) {
	n, dead := newNode(t, m.Nomad), rig.Addr(t)
	n.Bootstrap(t, "--node-ca", "--checker", "haproxy").Must(t)
	n.StartGate(t)
	page := rig.OpenPage(t, "load-balancers.md", m.Nomad.CA)
	page.Replacements = []string{"0.0.0.0:4649", n.GateAddress, "10.0.0.1:4649", n.GateAddress, "10.0.0.2:4649", dead, "/etc/healthcert", page.Dir}
	page.Follow(t, "Make its delegate")
	setUp := func(flags ...string) rig.Cmd {
		up := m.healthcert(t, "up", append(flags, "--state-dir", m.StateDir)...)
		return page.Command(t, "Set up the host", "healthcert up", render.Shell(up.Args...)).With(up.Env...)
	}

	empty := m.files(t)
	setUp("--wait", "3s").Exits(t, 1, "add --allow health=lb-1", "Rolled back")
	rig.Equal(t, m.files(t), empty)

	page.Command(t, "Let it in on each node", "healthcert up", render.Shell(n.up(t).Args...)).Exits(t, 0, "no other host can reach")
	setUp().Exits(t, 0, "a gate answers the identity", "gate "+dead, "lb-1 is up, with the checker haproxy", "Merge /etc/healthcert/haproxy.cfg")
	rig.Equal(t, m.units(), "enabled "+renewer+"\nrunning "+renewer)
	rig.Command(rig.Peer(t, "haproxy"), "-c", "-f", rig.Write(t, filepath.Join(m.Dir, "frontend.cfg"), "frontend in\n  bind "+dead+"\n"), "-f", m.path("etc/healthcert/haproxy.cfg")).Must(t)
	rig.Equal(t, runJSON(t, m.healthcert(t, "up"), 0).Changed, false)
	m.healthcert(t, "verify", "--all").Exits(t, 1, "UNKNOWN", dead, "403 refused")
	m.healthcert(t, "up", "--gate", n.GateAddress).Must(t)
	m.healthcert(t, "verify").Must(t)

	for flag, value := range map[string]string{"--checker": "consul", "--allow": "health=lb-2", "--gate-listen": dead} {
		m.healthcert(t, "up", flag, value).Exits(t, 2, "agent", "Nothing was written")
	}
	n.up(t, "--agent-ca", m.Nomad.CA.CertFile).Exits(t, 2, "for a host with no agent")
	n.up(t, "--region", "east").Exits(t, 2, "--region needs --agent-ca")
	n.up(t, "--checker", "http", "--gate", dead).Exits(t, 2, "leave out --gate")
	n.up(t, "--allow", "lb-2").Exits(t, 2, "ROLE=NODE")

	n.up(t, "--allow", "metrics=prometheus").Must(t)
	m.healthcert(t, "verify").Must(t)
	n.up(t, "--allow", "health=lb-2").Exits(t, 0, "will no longer admit healthcert://lb-1")
	rig.Eventually(t, "the gate refuses the host", m.healthcert(t, "verify").ExitsWith(t, 1))

	rig.Lacks(t, m.healthcert(t, "down", "--purge").Must(t), "healthgate")
	rig.Equal(t, m.units(), "")
}
