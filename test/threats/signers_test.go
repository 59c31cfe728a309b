package threats_test

import (
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// forge signs an identity with a stolen CA.
func forge(t *testing.T, ca rig.Cert, node string, role policy.Role) rig.Cert {
	t.Helper()
	return ca.Identity(t, rig.Name(t, node, role))
}

// replaceDelegate follows the page's first response to a stolen delegate, for one host.
func (c *cluster) replaceDelegate(t *testing.T, host *machine) {
	t.Helper()
	r := c.respond(t, "A delegate", "lb-1", host.Name)
	r.run(t, atTheCA, c.operator)
	r.run(t, onThatHost, host)
	rig.Must(t, os.RemoveAll(filepath.Join(c.page.Dir, host.Name+"-new")))
}

func (c *cluster) revokeDelegate(t *testing.T) {
	t.Helper()
	r := c.respond(t, "Then revoke the stolen delegate")
	r.run(t, atTheCA, c.operator)
	r.run(t, onEachNode, c.nodes()...)
}

func stealHostsDelegate(t *testing.T, c *cluster) {
	c.balancer.Sh(t, "healthcert up --checker prometheus --gate "+c.server.IP+":4649").Must(t)
	drops := c.balancer.drops()

	t.Run("from a load balancer", func(t *testing.T) {
		stolen := c.balancer.signer(t)
		reusedKey := c.balancer.identity(t, "prometheus") // whoever can read the delegate can read this too
		for _, role := range roles() {
			rig.Must(t, c.admitted(forge(t, stolen, "lb-1", role), c.server)())
		}
		rig.Must(t, c.refused(forge(t, stolen, "lb-2", policy.Health), c.nodes()...)())
		rig.Must(t, c.admitted(forge(t, c.ca.Delegate(t, "lb-2"), "lb-2", policy.Health), c.nodes()...)())
		c.assertSignsNoAgent(t, stolen)

		c.replaceDelegate(t, c.balancer.machine)
		rig.Must(t, c.admitted(forge(t, stolen, "lb-1", policy.Health), c.nodes()...)()) // replacing is not enough
		c.revokeDelegate(t)

		for _, role := range roles() {
			rig.Eventually(t, "the thief is refused", c.refused(forge(t, stolen, "lb-1", role), c.nodes()...))
		}
		rig.Must(t, c.refused(reusedKey, c.nodes()...)())
		assertNewKey(t, reusedKey, c.balancer.identity(t, "prometheus"))
	})

	t.Run("from a node, with no CRL", func(t *testing.T) {
		stolen := c.server.signer(t)
		rig.Must(t, c.admitted(forge(t, stolen, "node-1", policy.Health), c.server)())
		rig.Must(t, c.refused(forge(t, stolen, "node-2", policy.Health), c.client)())

		c.replaceDelegate(t, c.server)
		c.respond(t, "Or revoke it with no CRL").run(t, onEachNode, c.nodes()...)

		rig.Eventually(t, "the thief is refused", c.refused(forge(t, stolen, "node-1", policy.Health), c.server))
	})

	c.assertWell(t)
	rig.Equal(t, c.balancer.drops(), drops)
}

func stealRegionsDelegate(t *testing.T, c *cluster) {
	c.operator.Sh(t, "healthcert delegate --all-nodes --out region"+caFlags).Must(t)
	for _, host := range c.hosts() {
		host.Sh(t, "healthcert up --delegate region").Must(t)
	}
	drops := c.balancer.drops()
	stolen := c.client.signer(t)
	forged := map[*machine]rig.Cert{}
	for _, node := range c.nodes() {
		forged[node] = forge(t, stolen, node.Name, policy.Health)
		rig.Must(t, c.admitted(forged[node], node)())
	}
	forBalancer := forge(t, stolen, "lb-1", policy.Metrics)
	rig.Must(t, c.admitted(forBalancer, c.nodes()...)())
	c.assertSignsNoAgent(t, stolen)

	for _, host := range c.hosts() {
		c.replaceDelegate(t, host)
	}
	c.revokeDelegate(t)

	for node, id := range forged {
		rig.Eventually(t, "the thief is refused", rig.All(c.refused(id, node), c.refused(forBalancer, node)))
	}
	c.assertWell(t)
	rig.Equal(t, c.balancer.drops(), drops)
}

func stealNodeCA(t *testing.T, c *cluster) {
	c.server.Sh(t, "healthcert up --node-ca").Must(t)
	c.client.Sh(t, "healthcert up --allow health=lb-1 --allow health=lb-2 --allow health=node-1").Must(t)
	stolen := c.server.signer(t)
	forged := forge(t, stolen, "node-1", policy.Health)
	rig.Must(t, c.admitted(forged, c.server)())
	rig.Must(t, c.refused(forged, c.client)())
	rig.Must(t, c.admitted(forge(t, c.ca, "node-1", policy.Health), c.client)())
	rig.Must(t, c.refused(forge(t, stolen, "lb-1", policy.Health), c.server)())
	c.assertSignsNoAgent(t, stolen)

	c.respond(t, "A node CA").run(t, "on that node", c.server)

	rig.Eventually(t, "the thief is refused", c.refused(forged, c.server))
	assertNewKey(t, stolen, c.server.signer(t))
	c.assertWell(t)
}

const identityCAFile = "/etc/healthcert/identity-ca.pem"

func stealIdentityCA(t *testing.T, c *cluster) {
	stolen := rig.NewCA(t)
	onlyLB2 := rig.NewCA(t, func(ca *x509.Certificate) { ca.PermittedURIDomains = []string{"lb-2.global.nomad"} })
	for _, host := range c.hosts() {
		rig.Write(t, host.Path(identityCAFile), rig.Read(t, stolen.CertFile)+rig.Read(t, onlyLB2.CertFile))
		dir := filepath.Dir(stolen.Delegate(t, host.Name).CertFile)
		host.Sh(t, "healthcert up --identity-ca "+identityCAFile+" --delegate "+dir).Must(t)
	}
	drops := c.balancer.drops()
	forged := forge(t, stolen, "lb-1", policy.Metrics)
	rig.Must(t, c.admitted(forged, c.nodes()...)())
	rig.Must(t, c.admitted(forge(t, stolen, "node-2", policy.Health), c.client)())
	rig.Must(t, c.admitted(forge(t, onlyLB2, "lb-2", policy.Health), c.nodes()...)())
	rig.Must(t, c.refused(forge(t, onlyLB2, "lb-1", policy.Health), c.nodes()...)())
	c.assertSignsNoAgent(t, stolen)

	next := rig.NewCA(t)
	rig.Write(t, filepath.Join(c.page.Dir, "new-ca.pem"), rig.Read(t, next.CertFile))
	rig.Write(t, filepath.Join(c.page.Dir, "new-ca-key.pem"), rig.Read(t, next.KeyFile))
	r := c.respond(t, "A CA in identity_ca_file")
	r.run(t, "on each host", c.hosts()...)
	makeDelegate, install := r.Next(t, "where the new CA's key lives"), r.Next(t, "on each host")
	for _, host := range c.hosts() {
		c.operator.Sh(t, strings.ReplaceAll(makeDelegate, "lb-1", host.Name)).Must(t)
		host.Sh(t, strings.ReplaceAll(install, "lb-1", host.Name)).Must(t)
		rig.Must(t, os.RemoveAll(filepath.Join(c.page.Dir, host.Name+"-new")))
	}
	r.run(t, "last, on each host", c.hosts()...)

	rig.Eventually(t, "the thief is refused", c.refused(forged, c.nodes()...))
	c.assertWell(t)
	rig.Equal(t, c.balancer.drops(), drops)
}
