package threats_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// An identityTheft says how one role's identity is used.
type identityTheft struct {
	role policy.Role
	// onNode and onBalancer are the identity's names on those hosts.
	onNode, onBalancer string
	// checker holds the identity. It is "" for the health role, which every host has already.
	checker string
	// request is what the thief asks for, and reveals is what the answer holds.
	request string
	reveals []string
}

func stealHealthIdentity(t *testing.T, c *cluster) {
	identityTheft{
		role: policy.Health, onNode: "consul", onBalancer: "haproxy",
		request: "/v1/agent/health", reveals: []string{`"ok":true`},
	}.run(t, c)
	t.Run("from a node that another gate allows", func(t *testing.T) { stealAllowedElsewhere(t, c) })
}

var deniedSerial = regexp.MustCompile(`(?m)^denied (\w+)`)

func stealAllowedElsewhere(t *testing.T, c *cluster) {
	c.server.Sh(t, "healthcert up --allow health=lb-1 --allow health=lb-2 --allow health=node-2").Must(t)
	stolen := c.client.identity(t, "consul")
	output := c.client.Sh(t, c.respond(t, "An identity on a node").Next(t, "on that node")).Must(t)
	rig.Must(t, c.admitted(stolen, c.server)())

	printed := ""
	for _, match := range deniedSerial.FindAllStringSubmatch(output, -1) {
		printed += " --serial " + match[1]
	}
	r := c.respond(t, "An identity on a host with no gate", " --serial A --serial B", printed)
	r.Next(t, onThatHost) // the node's own response has taken the place of this step
	r.run(t, atTheCA, c.operator)
	r.run(t, onEachNode, c.nodes()...)

	rig.Eventually(t, "the thief is refused", c.refused(stolen, c.nodes()...))
	rig.Must(t, c.admitted(c.client.identity(t, "consul"), c.nodes()...)())
}

func stealMetricsIdentity(t *testing.T, c *cluster) {
	rig.Must(t, runJob(c.server.nomad.API(), "payroll"))
	identityTheft{
		role: policy.Metrics, onNode: "prometheus", onBalancer: "prometheus", checker: "prometheus",
		request: "/v1/metrics?format=prometheus", reveals: []string{`job="payroll"`, `namespace="default"`},
	}.run(t, c)
}

func stealJWKSIdentity(t *testing.T, c *cluster) {
	identityTheft{
		role: policy.JWKS, onNode: "jwks", onBalancer: "jwks", checker: "jwks",
		request: "/.well-known/jwks.json", reveals: []string{`"kid"`},
	}.run(t, c)
	for _, host := range []*machine{c.server, c.balancer.machine} {
		publisher := rig.Client{Base: "http://127.0.0.1:653", From: host.Host}
		rig.Must(t, publisher.Answers(policy.JWKS.Path(), `"kid"`)())
	}
}

func (theft identityTheft) run(t *testing.T, c *cluster) {
	if theft.checker != "" {
		c.server.Sh(t, "healthcert up --checker "+theft.checker).Must(t)
		c.balancer.Sh(t, "healthcert up --checker "+theft.checker+" --gate "+c.server.IP+":4649").Must(t)
	}
	drops := c.balancer.drops()
	t.Run("from a node", func(t *testing.T) { theft.fromNode(t, c) })
	t.Run("from a host with no gate", func(t *testing.T) { theft.fromBalancer(t, c) })
	c.assertWell(t)
	rig.Equal(t, c.balancer.drops(), drops)
}

// steal copies the identity twice, with a renewal between, since a theft may be noticed late.
func (theft identityTheft) steal(t *testing.T, c *cluster, host *machine, name string) []rig.Cert {
	t.Helper()
	earlier := host.identity(t, name)
	host.Sh(t, "healthcert issue "+name).Must(t)
	stolen := []rig.Cert{earlier, host.identity(t, name)}
	for _, id := range stolen {
		rig.Eventually(t, "the thief reads the route", c.gate(c.server, id).Answers(theft.request, theft.reveals...))
	}
	c.assertConfined(t, earlier, theft.role)
	return stolen
}

func (theft identityTheft) fromNode(t *testing.T, c *cluster) {
	stolen := theft.steal(t, c, c.server, theft.onNode)
	rig.Must(t, c.refused(stolen[1], c.client)()) // that gate does not allow the name

	c.respond(t, "An identity on a node", "consul", theft.onNode).run(t, "on that node", c.server)

	successor := c.server.identity(t, theft.onNode)
	for _, id := range stolen {
		rig.Eventually(t, "the thief is refused", c.refused(id, c.server))
		assertNewKey(t, id, successor)
	}
	rig.Must(t, c.admitted(successor, c.server)())
}

var serialFlags = regexp.MustCompile(`( --serial \w+)+`)

func (theft identityTheft) fromBalancer(t *testing.T, c *cluster) {
	stolen := theft.steal(t, c, c.balancer.machine, theft.onBalancer)
	rig.Must(t, c.admitted(stolen[0], c.nodes()...)())

	r := c.respond(t, "An identity on a host with no gate", "haproxy", theft.onBalancer)
	output := c.balancer.Sh(t, r.Next(t, onThatHost)).Exits(t, 1).Output()
	commands := serialFlags.ReplaceAllString(r.Next(t, atTheCA), serialFlags.FindString(output))
	printed, _, _ := strings.Cut(commands, "\n")
	rig.Contains(t, output, printed)
	c.operator.Sh(t, commands).Must(t)
	r.run(t, onEachNode, c.nodes()...)

	successor := c.balancer.identity(t, theft.onBalancer)
	for _, id := range stolen {
		rig.Eventually(t, "the thief is refused", c.refused(id, c.nodes()...))
		assertNewKey(t, id, successor)
	}
	rig.Must(t, c.admitted(successor, c.nodes()...)())
}
