//go:build chaos

package chaos_test

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// linger is how long a fault stays after it has taken effect. It is enough for two beats, and for DNS to follow.
const linger = 2500 * time.Millisecond

// A kind is one kind of fault. Its inject causes the fault on the chosen node, and then mends it.
type kind struct {
	name   string
	choose func(*cluster) *node
	inject func(*cluster, *node)
}

func allKinds() []kind {
	gate := func(n *node) *unit { return n.gate }
	renewer := func(n *node) *unit { return n.renewer }
	heartbeat := func(n *node) *unit { return n.heartbeat }
	return []kind{
		{"kill-gate", anyNode, killUnit(gate)},
		{"kill-renewer", anyNode, killUnit(renewer)},
		{"kill-heartbeat", anyNode, killUnit(heartbeat)},
		{"restart-gate", anyNode, restartUnit(gate)},
		{"restart-renewer", anyNode, restartUnit(renewer)},
		{"restart-heartbeat", anyNode, restartUnit(heartbeat)},
		{"freeze-gate", anyNode, freezeGate},
		{"freeze-renewer", anyNode, freezeRenewer},
		{"freeze-heartbeat", anyNode, freezeHeartbeat},

		{"expire-identity", anyNode, expireIdentity},
		{"revoke-identity", anyNode, revokeIdentity},
		{"fill-disk", anyNode, fillDisk},
		{"break-config", anyNode, breakConfig},
		{"misaim-gate", anyNode, misaimGate},
		{"break-heartbeat-flags", anyNode, breakHeartbeatFlags},
		{"delete-token", anyNode, deleteToken},
		{"rotate-token-kill-agent", anyNode, rotateTokenKillAgent},
		{"rotate-token-stop-heartbeat-kill-agent", anyNode, rotateTokenStopHeartbeatKillAgent},

		{"kill-agent", anyNode, killAgent},
		{"stop-heartbeat-kill-agent", anyNode, stopHeartbeatKillAgent},
		{"restart-agent", anyNode, restartAgent},
		{"freeze-agent", anyNode, freezeAgent},
		{"freeze-leader", theLeader, freezeAgent},
		{"lose-quorum", anyServer, loseQuorum},
		{"new-agent-certificate", anyNode, newAgentCertificate},
		{"new-leader-certificate", theLeader, newAgentCertificate},
		{"new-address", anyNode, newAddress},
		{"new-port", anyNode, newPort},
		{"new-tags", anyNode, newTags},

		{"kill-consul-agent", anyNode, onConsulAgent(syscall.SIGKILL)},
		{"restart-consul-agent", anyNode, onConsulAgent(syscall.SIGTERM)},
		{"freeze-consul-agent", anyNode, onConsulAgent(syscall.SIGSTOP)},
		{"kill-consul-server", anyNode, onConsulServer(syscall.SIGKILL)},
		{"restart-consul-server", anyNode, onConsulServer(syscall.SIGTERM)},
		{"freeze-consul-server", anyNode, onConsulServer(syscall.SIGSTOP)},
	}
}

// signal returns the time just before the signal.
func (c *cluster) signal(name string, p *rig.Process, signal syscall.Signal) time.Time {
	c.timeline.add("signal %q to %s", signal, name)
	now := time.Now()
	p.Signal(c.t, signal)
	return now
}

// edit replaces a file's content, and returns a function that puts the old content back.
func (c *cluster) edit(path string, change func(old string) string) (undo func()) {
	old := rig.Read(c.t, path)
	if change(old) == old {
		c.t.Fatalf("the fault does not change %s:\n%s", path, old)
	}
	rig.Write(c.t, path, change(old))
	c.timeline.add("changed %s", path)
	return func() {
		rig.Write(c.t, path, old)
		c.timeline.add("restored %s", path)
	}
}

// awaitCannotTell proves that a fault has cut the heartbeat off from the agent, and lets it linger.
func (c *cluster) awaitCannotTell(n *node) {
	c.await("the heartbeat cannot tell", n.metric("healthprobe_cannot_tell 1"))
	time.Sleep(linger)
}

func killUnit(of func(*node) *unit) func(*cluster, *node) {
	return func(c *cluster, n *node) {
		back := of(n).startsAgain()
		of(n).signal(syscall.SIGKILL)
		c.await("it is started again", back)
	}
}

func restartUnit(of func(*node) *unit) func(*cluster, *node) {
	return func(_ *cluster, n *node) {
		of(n).restart()
		time.Sleep(linger)
	}
}

func freezeGate(c *cluster, n *node) {
	n.gate.signal(syscall.SIGSTOP)
	c.awaitCannotTell(n)
	n.gate.signal(syscall.SIGCONT)
}

func freezeRenewer(_ *cluster, n *node) {
	n.renewer.signal(syscall.SIGSTOP)
	time.Sleep(linger)
	n.renewer.signal(syscall.SIGCONT)
}

// freezeHeartbeat either wakes the heartbeat after its requests have timed out, or leaves it to the watchdog.
func freezeHeartbeat(c *cluster, n *node) {
	back := n.heartbeat.startsAgain()
	n.heartbeat.signal(syscall.SIGSTOP)
	if c.random.IntN(2) == 0 {
		c.await("it is started again", back)
		return
	}
	time.Sleep(8 * time.Second)
	n.heartbeat.signal(syscall.SIGCONT)
	time.Sleep(linger)
}

// shortenIdentity gives the node an identity that lasts 5 s, and leaves the renewer stopped.
func (c *cluster) shortenIdentity(n *node) (undo func()) {
	const header = "identity \"consul\" {\n"
	n.renewer.stop()
	undo = c.edit(n.Config, func(old string) string { return strings.Replace(old, header, header+"  ttl = \"5s\"\n", 1) })
	n.Healthcert(c.t, "revoke", "consul").Must(c.t) // which issues a successor at once
	return undo
}

func expireIdentity(c *cluster, n *node) {
	undo := c.shortenIdentity(n)
	c.awaitCannotTell(n)
	undo()
	n.renewer.start()
}

// fillDisk keeps the disk full until the identity has expired for it.
func fillDisk(c *cluster, n *node) {
	undo, filler := c.shortenIdentity(n), filepath.Join(n.StateDir, "filler")
	// Without these links, the renewer would make room by deleting its older files.
	rig.Command("cp", "--archive", "--link", n.Identity, filler).Must(c.t)
	rig.Fails(c.t, os.WriteFile(filepath.Join(filler, "zeros"), make([]byte, 1<<20), 0o600), "no space left")
	failed := n.renewer.logs("no space left", 1)
	n.renewer.start()
	c.await("the renewer cannot write", failed)
	c.awaitCannotTell(n)
	undo()
	rig.Must(c.t, os.RemoveAll(filler))
}

// revokeIdentity denies the serial first, since "healthcert revoke" also issues a successor.
func revokeIdentity(c *cluster, n *node) {
	n.renewer.stop()
	n.Healthcert(c.t, "revoke", "--serial", rig.LoadIdentity(c.t, n.Identity).Leaf().SerialNumber.Text(16)).Must(c.t)
	c.timeline.add("revoked the identity")
	c.awaitCannotTell(n)
	n.Healthcert(c.t, "revoke", "consul").Must(c.t)
	n.renewer.start()
}

// breakConfig also restarts the programs, which would otherwise keep the last good config.
func breakConfig(c *cluster, n *node) {
	undo := c.edit(n.Config, func(old string) string { return old + "gate {{\n" })
	time.Sleep(time.Second)
	n.gate.restart()
	n.renewer.restart()
	c.awaitCannotTell(n)
	undo()
}

// misaimGate gives the gate a valid config with an address at which nothing listens.
func misaimGate(c *cluster, n *node) {
	nowhere := rig.Addr(c.t)
	undo := c.edit(n.Config, func(old string) string { return strings.Replace(old, n.httpAddress.Load().String(), nowhere, 1) })
	c.awaitCannotTell(n)
	undo()
}

func breakHeartbeatFlags(c *cluster, n *node) {
	good := n.heartbeatCommand.Swap(new(*n.heartbeatCommand.Load() + " --no-such-flag"))
	refused := n.heartbeat.logs("no-such-flag", 1)
	n.heartbeat.restart()
	c.await("the heartbeat refuses its flags", refused)
	time.Sleep(linger)
	n.heartbeatCommand.Store(good)
}

// deleteToken is slow, because a Consul agent remembers a token for up to 30 s.
func deleteToken(c *cluster, n *node) {
	verify := n.Healthcert(c.t, "verify")
	c.await("verify passes", verify.ExitsWith(c.t, 0))
	c.consul.DeleteToken(c.t, n.token)
	c.timeline.add("deleted the token")
	c.await("the metric says that Consul refuses", n.metric("healthprobe_consul_refused 1"))
	verify.Exits(c.t, 1, "ACL not found")
	time.Sleep(linger)
	c.writeNewToken(n)
}

func (c *cluster) rotateToken(n *node) {
	old := n.token
	c.writeNewToken(n)
	c.consul.DeleteToken(c.t, old)
	c.timeline.add("deleted the old token")
}

// rotateTokenKillAgent may kill the agent before the heartbeat has seen the new token.
func rotateTokenKillAgent(c *cluster, n *node) {
	c.rotateToken(n)
	time.Sleep(time.Duration(c.random.Int64N(int64(2 * time.Second))))
	c.kill(n, "killed after a token rotation")
	c.startAgent(n)
}

func rotateTokenStopHeartbeatKillAgent(c *cluster, n *node) {
	attached := n.heartbeat.logs("attached a check", 2*len(n.services())) // two on each service
	c.rotateToken(n)
	c.await("the heartbeat has used the new token", attached)
	stopHeartbeatKillAgent(c, n)
}
