//go:build chaos

package chaos_test

import (
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// This file has the faults of healthcert's own programs and files.

// linger is how long a fault stays after it has taken effect. It is enough for two beats, and for DNS to follow.
const linger = 2500 * time.Millisecond

func (c *cluster) signal(name string, p *rig.Process, signal syscall.Signal) {
	c.timeline.add("signal %q to %s", signal, name)
	p.Signal(c.t, signal)
}

// edit replaces text in one of a node's files, and returns a function that puts the old text back.
func (c *cluster) edit(n *node, path, old, replacement string) (undo func()) {
	before := rig.Read(c.t, n.path(path))
	rig.Edit(c.t, n.path(path), old, replacement)
	c.timeline.add("replaced %q with %q in %s", old, replacement, path)
	return func() {
		rig.Write(c.t, n.path(path), before)
		c.timeline.add("restored %s", path)
	}
}

func killUnit(name string) func(*cluster, *node) {
	return func(c *cluster, n *node) {
		back := n.unit(name).startsAgain()
		n.unit(name).signal(syscall.SIGKILL)
		c.await("it is started again", back)
	}
}

func restartUnit(name string) func(*cluster, *node) {
	return func(_ *cluster, n *node) {
		n.unit(name).restart()
		time.Sleep(linger)
	}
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
	if c.coinFlip() {
		c.await("it is started again", back)
		return
	}
	time.Sleep(8 * time.Second)
	n.heartbeat.signal(syscall.SIGCONT)
	time.Sleep(linger)
}

// A lastingFault is a fault of ours that stays until it is ended, so that a fault of the agent's can join it.
type lastingFault struct {
	name   string
	effect effect
	begin  func(*cluster, *node) (end func())
}

// An effect is what a lastingFault does to the heartbeat.
type effect int

const (
	// cannotTell is a heartbeat that runs, and gets no answer through the gate that it can use.
	cannotTell effect = iota
	noHeartbeat
)

func lastingFaults() []lastingFault {
	return []lastingFault{
		{"stop-gate", cannotTell, stopUnit(gateUnit)},
		{"freeze-gate", cannotTell, freezeGate},
		{"expire-identity", cannotTell, expireIdentity},
		{"revoke-identity", cannotTell, revokeIdentity},
		{"fill-disk", cannotTell, fillDisk},
		{"break-config", cannotTell, breakConfig},
		{"aim-gate-at-nothing", cannotTell, aimGateAtNothing},
		{"aim-gate-at-neighbour", cannotTell, aimGateAtNeighbour},
		{"stop-heartbeat", noHeartbeat, stopUnit(heartbeatUnit)},
		{"break-heartbeat-flags", noHeartbeat, breakHeartbeatFlags},
	}
}

// awaitEffect proves that the fault has reached the heartbeat. The agent must be well.
func (f lastingFault) awaitEffect(c *cluster, n *node) {
	if f.effect == cannotTell {
		c.awaitCannotTell(n)
	}
}

func (c *cluster) awaitCannotTell(n *node) {
	c.await("the heartbeat cannot tell", n.metric("healthprobe_cannot_tell 1"))
}

func (f lastingFault) alone(c *cluster, n *node) {
	end := f.begin(c, n)
	f.awaitEffect(c, n)
	time.Sleep(linger)
	end()
}

func stopUnit(name string) func(*cluster, *node) func() {
	return func(_ *cluster, n *node) func() {
		n.unit(name).stop()
		return n.unit(name).start
	}
}

func freezeGate(_ *cluster, n *node) (end func()) {
	n.gate.signal(syscall.SIGSTOP)
	return func() { n.gate.signal(syscall.SIGCONT) }
}

// shortenIdentity gives the node an identity that lasts 5 s, and leaves the renewer stopped.
func (c *cluster) shortenIdentity(n *node) (undo func()) {
	const header = "identity \"consul\" {\n"
	n.renewer.stop()
	undo = c.edit(n, configFile, header, header+"  ttl = \"5s\"\n")
	c.run(n, "revoke", "consul") // which issues a successor at once
	return undo
}

func expireIdentity(c *cluster, n *node) (end func()) {
	undo := c.shortenIdentity(n)
	return func() {
		undo()
		n.renewer.start()
	}
}

// fillDisk keeps the renewer from replacing an identity that is about to expire.
func fillDisk(c *cluster, n *node) (end func()) {
	undo, filler := c.shortenIdentity(n), n.path("/var/lib/filler")
	// Without these links, the renewer would make room by deleting its older files.
	rig.Command("cp", "--archive", "--link", n.path(identityDir), filler).Must(c.t)
	rig.Fails(c.t, os.WriteFile(filepath.Join(filler, "zeros"), make([]byte, 1<<20), 0o600), "no space left")
	failed := n.renewer.logs("no space left", 1)
	n.renewer.start()
	c.await("the renewer cannot write", failed)
	return func() {
		undo()
		rig.Must(c.t, os.RemoveAll(filler))
		n.renewer.restart() // or its pause after each failure, which has grown meanwhile, would hold up the campaign
	}
}

// revokeIdentity denies the serial first, since "healthcert revoke" also issues a successor.
func revokeIdentity(c *cluster, n *node) (end func()) {
	n.renewer.stop()
	c.run(n, "revoke", "--serial", rig.LoadIdentity(c.t, n.path(identityDir)).Leaf().SerialNumber.Text(16))
	return func() {
		c.run(n, "revoke", "consul")
		n.renewer.start()
	}
}

// breakConfig also restarts the programs, which would otherwise keep the last good config.
func breakConfig(c *cluster, n *node) (end func()) {
	undo := c.edit(n, configFile, "agent {", "agent {{")
	time.Sleep(time.Second)
	n.gate.restart()
	n.renewer.restart()
	return undo
}

// aimGate changes agent.address in a config that stays valid.
func (c *cluster) aimGate(n *node, address string) (undo func()) {
	return c.edit(n, configFile, rig.Loopback(n.advertised.Load().Port), address)
}

func aimGateAtNothing(c *cluster, n *node) (end func()) { return c.aimGate(n, rig.Loopback(1)) }

// aimGateAtNeighbour chooses an agent of the same role, whose certificate the gate accepts.
func aimGateAtNeighbour(c *cluster, n *node) (end func()) {
	return c.aimGate(n, c.oneOf(c.peersOf(n)).listenAddress())
}

// aimGateAtFrozenNeighbour shows that the neighbour's silence does not count against this node's agent.
func aimGateAtFrozenNeighbour(c *cluster, n *node) {
	neighbour := c.oneOf(c.peersOf(n))
	undo := c.aimGate(n, neighbour.listenAddress())
	c.awaitCannotTell(n)
	since := c.freeze(neighbour, "frozen")
	time.Sleep(time.Until(since.Add(frozenWithin))) // by then, a wrong verdict would have come too
	c.thaw(neighbour)
	undo()
}

func breakHeartbeatFlags(c *cluster, n *node) (end func()) {
	undo := c.edit(n, heartbeatEnv, "--node", "--no-such-flag --node")
	refused := n.heartbeat.logs("no-such-flag", 1)
	n.heartbeat.restart()
	c.await("the heartbeat refuses its flags", refused)
	return undo
}
