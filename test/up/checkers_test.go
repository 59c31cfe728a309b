package up_test

import (
	"fmt"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func testSeveralCheckers(t *testing.T, m *machine) {
	address := rig.Addr(t)
	relayAnswers := rig.Client{Base: "http://" + address}.Answers("/", "healthy")
	both := runJSON(t, m.healthcert(t, "up", append(m.firstFlags(), "--checker", "consul", "--checker", "http", "--relay-listen", address)...), 0)
	rig.Equal(t, fmt.Sprint(both.Checker, both.Checkers), "consul[consul http]")
	rig.Must(t, rig.All(m.attached, relayAnswers)())
	beating, relaying := m.pid(heartbeat), m.pid(relay)

	// A third comes and goes, and the other two run on.
	m.healthcert(t, "up", "--checker", "prometheus").Exits(t, 1, "--group", "Nothing was written")
	m.healthcert(t, "up", "--checker", "prometheus", "--group", "64003").Exits(t, 0, "the checkers consul, http and prometheus")
	m.healthcert(t, "verify", "--all").Exits(t, 0, "identity prometheus", "compare prometheus.yml", "compare relay.env")
	m.healthcert(t, "down", "--checker", "prometheus").Exits(t, 0, "the checkers consul and http")
	rig.Lacks(t, m.files(t)+rig.Read(t, m.path("etc/healthcert/healthcert.hcl")), "prometheus")
	rig.Equal(t, fmt.Sprint(m.pid(heartbeat), m.pid(relay)), fmt.Sprint(beating, relaying))

	m.healthcert(t, "down", "--checker", "consul").Exits(t, 0, "with the checker http.")
	rig.Eventually(t, "Consul has nothing of ours", m.detached)
	rig.Must(t, relayAnswers())
	rig.Equal(t, m.pid(heartbeat), 0)
	rig.Equal(t, runJSON(t, m.healthcert(t, "down", "--checker", "consul"), 0).Changed, false)
	rig.Equal(t, runJSON(t, m.healthcert(t, "up"), 0).Changed, false)
	m.healthcert(t, "verify").Must(t)
	m.healthcert(t, "down", "--purge").Must(t)
}
