package threats_test

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func takeOverGate(t *testing.T, c *cluster) {
	assertGatesUserIsConfined(t, c)
	stolen := rig.Save(t, rig.Load(t, c.client.nomad.CertFile, c.client.nomad.KeyFile).Pair)
	thief := c.agent(c.server, stolen)
	rig.Must(t, runJob(thief, "miner"))
	c.probeGateWith(t, stolen).Must(t)
	askOnOpenConnection := keepConnection(t, thief)

	// A new certificate under the same CA changes nothing for the thief.
	c.giveAgentCertificate(t, c.client, c.ca)
	rig.Must(t, runJob(thief, "miner"))

	r := c.respond(t, "The gate's process")
	r.run(t, "first, on that node", c.client)
	c.rotateAgentCA(t)
	for _, node := range c.nodes() {
		rig.Eventually(t, "the thief is refused", func() error { return refuses(c.agent(node, stolen)) })
	}
	rig.Must(t, askOnOpenConnection()) // a reload has not closed it

	r.run(t, "after the rotation, on each node", c.nodes()...)
	rig.Fails(t, askOnOpenConnection())
	c.assertWell(t)
	c.assertNomadRefuses(t, stolen)
	c.probeGateWith(t, stolen).Exits(t, 1, "does not have the agent's certificate")
}

// assertGatesUserIsConfined shows what the files' modes alone deny. The system tests add the unit's sandbox.
func assertGatesUserIsConfined(t *testing.T, c *cluster) {
	t.Helper()
	// These give the node a deny list, and a revocation from a CRL.
	c.client.Sh(t, "healthcert revoke consul").Must(t)
	c.publish(t, c.revokeWithAgentCA(t, c.ca.Delegate(t, "lb-2")))
	find := func(user, test string) string {
		const script = `find /etc/healthcert %s -print0 |
			setpriv --reuid %s --regid %[2]s --clear-groups xargs -0 -n1 sh -c 'test %s "$0" && echo "$0" || true'`
		return c.client.Sh(t, fmt.Sprintf(script, stateDir, user, test)).Must(t)
	}
	secrets := []string{"delegate/key.pem", "consul/key.pem", "consul/combined.pem", "consul-token"}
	rig.Contains(t, find("root", "-r"), secrets...)
	readable := find("healthgate", "-r")
	rig.Contains(t, readable, "healthcert.hcl", "denied")
	rig.Lacks(t, readable, secrets...)
	rig.Contains(t, find("root", "-w"), "healthcert.hcl", "denied")
	rig.Equal(t, find("healthgate", "-w"), "")
}

// keepConnection opens one connection to an agent, and returns a check that lists the jobs over it.
func keepConnection(t *testing.T, agent rig.Client) func() error {
	t.Helper()
	plain, err := agent.From.Dial(t.Context(), "tcp", strings.TrimPrefix(agent.Base, "https://"))
	rig.Must(t, err)
	conn := tls.Client(plain, agent.TLS)
	t.Cleanup(func() { _ = conn.Close() })
	ask := func() error {
		_, err := conn.Write(rig.RawRequest(http.MethodGet, "/v1/jobs", "thief"))
		if err != nil {
			return err
		}
		response, err := http.ReadResponse(bufio.NewReader(conn), nil)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		jobs, err := io.ReadAll(response.Body)
		if err == nil && !strings.Contains(string(jobs), "miner") {
			err = fmt.Errorf("the agent answered %s: %s", response.Status, jobs)
		}
		return err
	}
	rig.Must(t, ask())
	return ask
}

func (c *cluster) giveAgentCertificate(t *testing.T, node *machine, ca rig.Cert) {
	t.Helper()
	kind := "client"
	if node == c.server {
		kind = "server"
	}
	cert := ca.NomadCert(t, kind)
	page := rig.OpenPage(t, "ca-rotation.md", c.ca)
	page.Replacements = []string{"global-server-nomad.pem", cert.CertFile, "global-server-nomad-key.pem", cert.KeyFile}
	node.Sh(t, page.Block(t, "3. Give the agent a new certificate", "sh")).Must(t)
	awaitReload(t, c, node, cert)
}

// awaitReload waits until an agent shows the certificate.
func awaitReload(t *testing.T, c *cluster, node *machine, cert rig.Cert) {
	t.Helper()
	agent := c.agent(node, cert)
	agent.TLS.VerifyConnection = func(conn tls.ConnectionState) error {
		if !conn.PeerCertificates[0].Equal(cert.Leaf()) {
			return errors.New("it shows its earlier certificate")
		}
		return nil
	}
	rig.Eventually(t, node.Name+" reloads", agent.Answers("/v1/agent/health"))
}

// rotateAgentCA follows the runbook on every host.
func (c *cluster) rotateAgentCA(t *testing.T) {
	t.Helper()
	next := rig.NomadCA(t)
	c.roots.AddCert(next.Leaf())
	files := map[string]string{"old-ca.pem": c.ca.CertFile, "new-ca.pem": next.CertFile, "new-ca-key.pem": next.KeyFile}
	for name, source := range files {
		rig.Write(t, filepath.Join(c.page.Dir, name), rig.Read(t, source))
	}
	page := rig.OpenPage(t, "ca-rotation.md", c.ca)
	onEachHost := func(heading string) {
		commands := page.Block(t, heading, "sh")
		for _, node := range c.nodes() {
			node.Sh(t, strings.ReplaceAll(commands, "node-1", node.Name)).Must(t)
		}
		c.balancer.Sh(t, strings.NewReplacer("node-1", "lb-1", "systemctl reload nomad", "").Replace(commands)).Must(t)
	}

	onEachHost("1. Trust both roots")
	c.operator.Sh(t, page.Block(t, "Start its CRL", "sh")).Must(t)
	for _, host := range c.hosts() {
		commands := page.Block(t, "2. Issue from the new root", "sh")
		c.operator.Sh(t, strings.ReplaceAll(commands, "node-1", host.Name)).Must(t)
	}
	onEachHost("Install the new delegate")
	for _, node := range c.nodes() {
		c.giveAgentCertificate(t, node, next)
	}
	onEachHost("4. Remove the old root")
	c.operator.Sh(t, page.Block(t, "Retire the old CRL", "sh")).Must(t)
	for _, node := range c.nodes() {
		node.Sh(t, "healthcert renew --once").Must(t) // in place of waiting for the next fetch
	}
}
