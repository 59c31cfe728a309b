package threats_test

import (
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"math/big"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// serialFlagsOf returns the flags with which revoke names the certificates.
func serialFlagsOf(certs ...rig.Cert) string {
	flags := ""
	for _, cert := range certs {
		flags += " --serial " + cert.Leaf().SerialNumber.Text(16)
	}
	return flags
}

// publish puts a CRL at the nodes' source, and has each node fetch it.
func (c *cluster) publish(t *testing.T, list []byte) {
	t.Helper()
	_, err := c.server.consul.API().OK(http.MethodPut, "/v1/kv/healthcert/crl", string(list))
	rig.Must(t, err)
	c.fetch(t)
}

// fetch returns once each gate obeys whatever its node has taken from the sources. A gate loads its files in the
// background, so it is restarted, which loads them all before the first request.
func (c *cluster) fetch(t *testing.T) {
	t.Helper()
	for _, node := range c.nodes() {
		node.Sh(t, "healthcert renew --once; systemctl restart healthgate").Must(t)
		rig.Eventually(t, "the gate serves", c.admitted(forge(t, c.ca, node.Name, policy.Health), node))
	}
}

// revokeWithAgentCA adds certificates to the fleet's CRL, and returns that CRL.
func (c *cluster) revokeWithAgentCA(t *testing.T, certs ...rig.Cert) []byte {
	t.Helper()
	c.operator.Sh(t, "healthcert revoke --crl fleet.crl"+caFlags+serialFlagsOf(certs...)).Must(t)
	return []byte(rig.Read(t, filepath.Join(c.page.Dir, "fleet.crl")))
}

// fleetShows returns a check that "healthcert fleet" gives both nodes the number of a CRL.
func (c *cluster) fleetShows(t *testing.T, listInPEM []byte) func() error {
	t.Helper()
	block, _ := pem.Decode(listInPEM)
	list, err := x509.ParseRevocationList(block.Bytes)
	rig.Must(t, err)
	return func() error {
		output := c.operator.Sh(t, "healthcert fleet --json | jq -r '.nodes[].crl_number'").Run(t).Output()
		if output != fmt.Sprintf("%s\n%[1]s\n", list.Number) {
			return fmt.Errorf("want %s twice in:\n%s", list.Number, output)
		}
		return nil
	}
}

func revokeAsRoot(t *testing.T, c *cluster) {
	delegate := c.ca.Delegate(t, "lb-2")
	underDelegate := forge(t, delegate, "lb-2", policy.Health)
	balancers := c.balancer.identity(t, "haproxy")
	both := func(check func(rig.Cert, ...*machine) func() error, node *machine) func() error {
		return rig.All(check(underDelegate, node), check(balancers, node))
	}
	rig.Must(t, both(c.admitted, c.server)())

	c.server.Sh(t, "healthcert revoke"+serialFlagsOf(delegate, balancers)).Must(t)
	c.fetch(t)

	rig.Must(t, both(c.refused, c.server)())
	rig.Must(t, both(c.admitted, c.client)())
	rig.Eventually(t, "the load balancer drops the agent", c.balancer.shows("status", "DOWN"))
	c.balancer.Sh(t, "healthcert issue").Must(t)
	c.assertWell(t)
}

func revokeAsAgentCA(t *testing.T, c *cluster) {
	c.client.Sh(t, "healthcert up --node-ca").Must(t)
	underNodeCA := forge(t, c.client.signer(t), "node-2", policy.Health)
	revokedDelegate, keptDelegate := c.ca.Delegate(t, "lb-2"), c.ca.Delegate(t, "lb-2")
	underRevoked := forge(t, revokedDelegate, "lb-2", policy.Health)
	listed, sibling := forge(t, keptDelegate, "lb-2", policy.Health), forge(t, keptDelegate, "lb-2", policy.Health)
	shortSerial := keptDelegate.Identity(t, rig.Name(t, "lb-2", policy.Health), func(id *x509.Certificate) {
		id.SerialNumber = big.NewInt(7)
	})
	rig.Must(t, rig.All(c.admitted(underRevoked, c.nodes()...), c.admitted(listed, c.nodes()...))())

	c.publish(t, c.revokeWithAgentCA(t, revokedDelegate, listed, shortSerial, underNodeCA))

	rig.Must(t, c.refused(underRevoked, c.nodes()...)())
	rig.Must(t, c.refused(listed, c.nodes()...)())
	rig.Must(t, c.admitted(sibling, c.nodes()...)())
	rig.Must(t, c.admitted(shortSerial, c.nodes()...)())
	rig.Must(t, c.admitted(underNodeCA, c.client)())

	t.Run("a node whose delegate is revoked stays in DNS", func(t *testing.T) {
		rig.Eventually(t, "the agents are in DNS", c.inDNS)
		rig.Throughout(t, "the agents are in DNS", c.inDNS)
		revoked := c.revokeWithAgentCA(t, c.server.signer(t))
		_, err := c.server.consul.API().OK(http.MethodPut, "/v1/kv/healthcert/crl", string(revoked))
		rig.Must(t, err)
		c.server.Sh(t, "healthcert renew --once").Exits(t, 1, "delegate")
		verdicts := c.server.consul.API().Answers("/v1/agent/checks", "cannot tell")
		rig.Eventually(t, "the heartbeat cannot tell", verdicts)
		rig.Must(t, c.inDNS())
		c.server.Sh(t, "healthcert up --delegate "+c.newDelegate(t, "node-1")).Must(t)
	})
}

func revokeAsSigner(t *testing.T, c *cluster) {
	c.client.Sh(t, "healthcert up --node-ca").Must(t)
	for _, node := range c.nodes() { // the server has a delegate
		own := forge(t, node.signer(t), node.Name, policy.Health)
		otherDelegate := c.ca.Delegate(t, "lb-2")
		other := forge(t, otherDelegate, "lb-2", policy.Health)
		rig.Must(t, c.admitted(own, node)())

		c.publish(t, node.signer(t).CRL(t, 1, own, other, otherDelegate))

		rig.Must(t, c.refused(own, node)()) // so this gate obeys the CRL
		rig.Must(t, c.admitted(other, c.nodes()...)())
	}
}

func revokeAsSource(t *testing.T, c *cluster) {
	revoked := forge(t, c.ca.Delegate(t, "lb-2"), "lb-2", policy.Health)
	victim := forge(t, c.ca.Delegate(t, "lb-2"), "lb-2", policy.Health)
	before := c.revokeWithAgentCA(t, c.ca.Delegate(t, "lb-2"))
	rig.Must(t, c.admitted(revoked, c.nodes()...)())
	published := c.revokeWithAgentCA(t, revoked)
	c.publish(t, published)
	heldBack := c.revokeWithAgentCA(t, victim)
	rig.Eventually(t, "fleet shows that the nodes lack the newest CRL", c.fleetShows(t, published))

	lookalike := rig.NewCA(t, func(ca *x509.Certificate) {
		ca.RawSubject = c.ca.Leaf().RawSubject
		ca.SubjectKeyId = c.ca.Leaf().SubjectKeyId
	})
	for what, list := range map[string][]byte{
		"an older CRL":                     before,
		"an empty CRL with a later number": c.ca.CRL(t, 1000),
		"a forged CRL":                     lookalike.CRL(t, 2000, victim),
		"nothing":                          nil,
	} {
		t.Run(what, func(t *testing.T) {
			c.publish(t, list)
			rig.Must(t, c.refused(revoked, c.nodes()...)())
			rig.Must(t, c.admitted(victim, c.nodes()...)())
		})
	}

	c.publish(t, heldBack)
	rig.Must(t, c.refused(victim, c.nodes()...)())
}
