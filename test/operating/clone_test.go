package operating_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// copyOf returns a new host with the files of healthcert that a node has, and with the same units enabled.
func (c *cluster) copyOf(t *testing.T, n *node, name string) *rig.Sandbox {
	t.Helper()
	host := c.newHost(name)
	const script = `cd "$0" && cp -a --parents $(ls -d etc/healthcert var/lib/healthcert units/*.enabled) "$1"`
	rig.Command("sh", "-c", script, n.Path("/"), host.Path("/")).Must(t)
	return host
}

func repairClone(t *testing.T, c *cluster) {
	rig.Throughout(t, "the original is in DNS", c.inDNS(c.client))
	copied, copiedToken := c.client.signer(t), c.client.token(t)
	c.clone = c.addClient(c.copyOf(t, c.client, "node-3"))
	c.clone.Sh(t, "systemctl start healthgate healthcert healthprobe-heartbeat").Must(t)
	rig.Eventually(t, "the clone is in DNS", c.inDNS(c.clone))
	rig.Throughout(t, "the clone is in DNS", c.inDNS(c.clone))
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "warning", "node-3": "warning"}, "same key")

	steps := c.page.Steps(t, "Repair a clone")
	c.operator.Sh(t, steps.Next(t, atTheCA)).Must(t)
	c.clone.Sh(t, steps.Next(t, "on the clone")).Exits(t, 0, "node-3 is up", "The old delegate, for node-2.global.nomad")
	allOK := states{"consul-1": "ok", "node-2": "ok", "node-3": "ok"}
	c.awaitFleet(t, allOK)

	rig.Equal(t, c.client.signer(t).Equal(copied), true)
	replaceDelegate(t, c)
	c.makeToken(t, c.clone)
	c.client.Sh(t, c.page.Steps(t, "Replace the heartbeat's token").Next(t, onTheNode)).Must(t)
	rig.Fails(t, c.knowsToken(copiedToken)(), "ACL not found")
	c.clone.Sh(t, "healthcert renew --once").Must(t)
	awaitVerify(t, c.clone.Sandbox)
	awaitVerify(t, c.client.Sandbox)
	c.awaitFleet(t, allOK)
}

func retireLostMachine(t *testing.T, c *cluster) {
	n, old, token := c.clone, c.clone.signer(t), c.clone.token(t)
	n.consul.Kill()
	n.nomad.Kill()
	n.Sh(t, "systemctl stop healthprobe-heartbeat healthgate healthcert").Must(t)
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "ok", "node-3": "unwatched"})

	show, remove, _ := strings.Cut(c.page.Steps(t, "If the machine is already gone").Next(t, "on any other node"), "\n")
	_, fromSerial, _ := strings.Cut(c.server.Sh(t, show).Exits(t, 1, "its serial").Stdout, "its serial")
	c.server.Sh(t, remove).Must(t)
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "ok"})
	c.revoke(t, strings.Fields(fromSerial)[0], old)
	rig.Fails(t, c.knowsToken(token)(), "ACL not found")
	rig.Must(t, rig.All(c.knowsToken(c.client.token(t)), c.knowsToken(c.server.token(t)))())
}

func prepareImage(t *testing.T, c *cluster) {
	source := c.client
	rig.Throughout(t, "the source is in DNS", c.inDNS(source))
	findKeys := rig.Command("sh", filepath.Join(rig.Root(), "deploy/packer/check.sh"), "--root", source.Path("/"))
	findKeys.Exits(t, 1, stateDir+"/delegate/")
	source.Sh(t, c.page.Steps(t, "Prepare the image").Next(t, "on that machine")).Must(t)
	findKeys.Exits(t, 0, "no key and no identity")
	rig.Equal(t, strings.Join(ourFiles(t, source.Sandbox), " "), "/etc/healthcert/bootstrap.args")

	// The source boots again as one more copy of the image.
	clones := []*node{c.addClient(c.copyOf(t, source, "node-4")), source}
	for _, n := range clones {
		c.makeToken(t, n)
		n.Sh(t, "systemctl is-enabled healthcert-bootstrap && healthcert package first-boot").Must(t)
	}
	c.awaitFleet(t, states{"consul-1": "ok", "node-2": "ok", "node-4": "ok"})
	rig.Equal(t, clones[0].signer(t).Equal(clones[1].signer(t)), false)

	// The page sends a node whose node CA was copied to these steps.
	old := source.signer(t)
	source.Sh(t, rig.OpenPage(t, "threat-model.md", c.ca).Block(t, "A node CA", "sh")).Must(t)
	rig.Equal(t, source.signer(t).Equal(old), false)
	awaitVerify(t, source.Sandbox)
}
