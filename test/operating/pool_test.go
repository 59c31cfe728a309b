package operating_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A balancer is a host of the pool, where HAProxy checks the Nomad server.
type balancer struct {
	*rig.Sandbox
	haproxy *rig.Process
}

func (c *cluster) addBalancer(t *testing.T, name string) balancer {
	t.Helper()
	b := balancer{Sandbox: rig.NewSandbox(t, c.lan, name, c.page.Dir)}
	steps := poolPage(t).Steps(t, "Add a host to the pool", "lb-2", name, "10.0.0.1", c.server.IP)
	c.operator.Sh(t, steps.Next(t, atTheCA)).Must(t)
	b.Sh(t, steps.Next(t, "on the new host")).Exits(t, 0, "lb is up")
	main := rig.Write(t, b.Path("/etc/haproxy.cfg"), fmt.Sprintf("global\n  maxconn 100\n  stats socket %s\n", b.Path("/stats")))
	b.haproxy = b.Sh(t, fmt.Sprintf("exec %s -db -f %s -f /etc/healthcert/haproxy.cfg", rig.Peer(t, "haproxy"), main)).Start(t)
	b.haproxy.Await(t, "HAProxy's check passes", c.shows(b, "status=UP", "check_status=L7OK"))
	return b
}

func poolPage(t *testing.T) *rig.Page { return rig.ReadPage(t, "load-balancers.md") }

func (c *cluster) shows(b balancer, cells ...string) func() error {
	return rig.StatsSocket(b.Path("/stats")).Shows(c.server.IP+":4649", cells...)
}

func growAndShrinkPool(t *testing.T, c *cluster) {
	// The other nodes would be treated alike, and the pool asks only the server.
	c.server.Sh(t, poolPage(t).Steps(t, "Add a load balancer").Next(t, "on each node")).Must(t)
	nodesSetUp := func() string {
		return rig.Snapshot(t, c.server.Path("/etc/healthcert")) + rig.Read(t, c.server.Path("/units/calls"))
	}
	before := nodesSetUp()
	first := c.addBalancer(t, "lb-1")
	rig.Throughout(t, "the first host keeps its backend", c.shows(first, "status=UP"))
	second := c.addBalancer(t, "lb-2")

	c.operator.Sh(t, poolPage(t).Steps(t, "Take a host out of the pool").Next(t, atTheCA)).Must(t)
	c.server.Sh(t, "healthcert renew --once").Must(t) // which spares the wait for the next fetch
	rig.Eventually(t, "the gate refuses the second host", c.shows(second, "status=DOWN"))
	second.Sh(t, "healthcert verify").Exits(t, 1, "refused")
	first.Sh(t, "healthcert verify").Must(t)
	rig.Equal(t, nodesSetUp(), before)

	steps := stepsOfPurge(t, second.Sandbox)
	rig.Contains(t, strings.Join(steps, "\n"), "haproxy.cfg", "has the name lb,", "rm /etc/healthcert/nomad-agent-ca.pem")
	rig.Lacks(t, strings.Join(steps, "\n"), "token", "still holds a key", "revoked stays")
}
