//go:build chaos

package chaos_test

import (
	"os"
	"strings"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// This file has what an operator does to a running node. None of it may take the agent out of DNS.

// run runs a healthcert command on the node, which must succeed.
func (c *cluster) run(n *node, args ...string) {
	c.t.Helper()
	line := "healthcert " + strings.Join(args, " ")
	c.timeline.add("running %s on %s", line, n.name)
	c.must(line+" succeeds", n.healthcert(args...).ExitsWith(c.t, 0)())
}

// firstUp sets up a node that has no config.
func (c *cluster) firstUp(n *node) {
	c.t.Helper()
	c.run(n, "up", "--nomad-config", n.agent.ConfigDir, "--ca-key", n.agent.CA.KeyFile,
		"--consul-token-file", tokenFile)
}

func (c *cluster) awaitDetached(n *node) {
	c.t.Helper()
	c.await("Consul has nothing of ours for "+n.name, c.isDetached(n))
}

func upAgain(c *cluster, n *node) {
	c.run(n, "up")
	time.Sleep(linger)
}

func downAndUp(c *cluster, n *node) {
	if c.coinFlip() {
		c.run(n, "down")
		c.awaitDetached(n)
		c.run(n, "up")
		return
	}
	c.run(n, "down", "--purge")
	c.awaitDetached(n)
	c.firstUp(n)
}

// purgePackage does what "dpkg --purge" does with the scripts in deploy/packages.
func (c *cluster) purgePackage(n *node) {
	c.run(n, "package", "before-remove")
	n.deletePrograms()
	rig.Must(c.t, os.RemoveAll(n.path(configDir)))
	rig.Must(c.t, os.RemoveAll(n.path(stateDir)))
	c.awaitDetached(n)
}

// installPackage installs today's package, on an empty machine or over an earlier release.
func (c *cluster) installPackage(n *node) {
	n.unpack(rig.Binary)
	c.run(n, "package", "after-install")
}

func removePackage(c *cluster, n *node) {
	c.purgePackage(n)
	time.Sleep(linger)
	c.installPackage(n)
	c.firstUp(n)
}

// upgrade first has the earlier release set the node up. That release harms an
// agent whose Consul agent is on another host, so the node must have its own.
func upgrade(c *cluster, n *node) {
	c.purgePackage(n)
	n.unpack(rig.SecondRelease.Binary)
	c.firstUp(n)
	c.await("the earlier release watches the agent", c.isWatched(n))

	restarted := rig.All(n.gate.startsAgain(), n.renewer.startsAgain(), n.heartbeat.startsAgain())
	c.installPackage(n)
	c.must("the package has restarted each program", restarted())
	c.await("today's programs watch the agent", c.isWatched(n))
	c.freeze(n, "frozen, between an upgrade and up")
	c.thaw(n)
	c.awaitRecovery()
	c.run(n, "up")
}
