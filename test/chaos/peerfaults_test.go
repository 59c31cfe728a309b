//go:build chaos

package chaos_test

import (
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/test/rig"
)

// This file has the faults of Nomad and Consul.

// kill kills the agent, and waits until it has left DNS.
func (c *cluster) kill(n *node, how string) {
	since := c.signal("Nomad on "+n.name(), n.Nomad.Process, syscall.SIGKILL)
	c.watcher.expectOut(death{how, killedWithin}, since, n.services())
}

// shutDown stops the agent cleanly, which makes it deregister its services.
func (c *cluster) shutDown(n *node) {
	n.mayBeUnregistered.Store(true)
	c.signal("Nomad on "+n.name(), n.Nomad.Process, syscall.SIGTERM)
	n.Nomad.Wait(c.t)
	c.watcher.expectOut(death{"shut down, from its exit", killedWithin}, time.Now(), n.services())
}

func killAgent(c *cluster, n *node) {
	c.kill(n, "killed")
	c.startAgent(n)
}

func stopHeartbeatKillAgent(c *cluster, n *node) {
	n.heartbeat.stop()
	c.kill(n, "killed with the heartbeat stopped")
	c.startAgent(n)
	n.heartbeat.start()
}

func restartAgent(c *cluster, n *node) {
	c.shutDown(n)
	c.startAgent(n)
}

func (c *cluster) signalAgents(signal syscall.Signal, nodes ...*node) (since time.Time) {
	since = time.Now()
	for _, n := range nodes {
		c.signal("Nomad on "+n.name(), n.Nomad.Process, signal)
	}
	return since
}

func freezeAgent(c *cluster, n *node) {
	c.watcher.expectOut(death{"frozen", frozenWithin}, c.signalAgents(syscall.SIGSTOP, n), n.services())
	c.signalAgents(syscall.SIGCONT, n)
}

// loseQuorum freezes the other two servers. The one that is left must leave http, and stay in rpc and serf.
func loseQuorum(c *cluster, n *node) {
	others := slices.DeleteFunc(slices.Clone(c.servers()), func(other *node) bool { return other == n })
	c.watcher.expectOut(death{"leaderless, beside two frozen", frozenWithin}, c.signalAgents(syscall.SIGSTOP, others...), append(servicesOf(others...), n.services()[0]))
	c.signalAgents(syscall.SIGCONT, others...)
}

func newAgentCertificate(c *cluster, n *node) {
	mode := "client"
	if n.isServer() {
		mode = "server"
	}
	cert := n.Nomad.CA.NomadCert(c.t, mode)
	rig.Write(c.t, n.Nomad.CertFile, rig.Read(c.t, cert.CertFile))
	rig.Write(c.t, n.Nomad.KeyFile, rig.Read(c.t, cert.KeyFile))
	c.signalAgents(syscall.SIGHUP, n)
	c.await("the agent shows the new certificate", rig.Presents(n.httpAddress.Load().String(), n.api().TLS, cert))
	time.Sleep(linger)
}

// newAddress and newPort move the HTTP listener alone. Moving a server's others is a change of Raft's members.
func newAddress(c *cluster, n *node) {
	to := *n.httpAddress.Load()
	for from := to.Host; to.Host == from; {
		to.Host = fmt.Sprint("127.0.0.", 2+c.random.IntN(200))
	}
	c.reconfigure(n, func() { c.moveHTTP(n, to) })
}

func newPort(c *cluster, n *node) {
	to := *n.httpAddress.Load()
	to.Port = rig.Port(c.t)
	c.reconfigure(n, func() { c.moveHTTP(n, to) })
}

func (c *cluster) moveHTTP(n *node, to network.HostPort) {
	rig.Write(c.t, filepath.Join(n.Nomad.ConfigDir, "x-address.hcl"),
		fmt.Sprintf("addresses {\n  http = %[1]q\n}\nadvertise {\n  http = %[1]q\n}\nports {\n  http = %d\n}\n", to.Host, to.Port))
	n.httpAddress.Store(&to)
	c.timeline.add("moved the agent to %s", to)
}

func newTags(c *cluster, n *node) {
	tag := fmt.Sprint("tag", c.random.Uint32())
	c.reconfigure(n, func() {
		rig.Write(c.t, filepath.Join(n.Nomad.ConfigDir, "x-tags.hcl"), fmt.Sprintf("consul {\n  tags = [%q]\n}\n", tag))
	})
	c.await("DNS has the new tag", func() error {
		addresses, err := c.consul.Addresses(tag + "." + n.serviceName())
		if err == nil && len(addresses) != len(n.services()) {
			err = fmt.Errorf("it has %v", addresses)
		}
		return err
	})
}

// reconfigure ends the agent, cleanly or not, and starts it with a changed config. Our own config is
// out of date until the agent has been back for a while, and only then does the operator bootstrap again.
func (c *cluster) reconfigure(n *node, change func()) {
	if c.random.IntN(2) == 0 {
		c.shutDown(n)
	} else {
		c.kill(n, "killed")
	}
	n.mayBeUnregistered.Store(true)
	change()
	c.startAgent(n)
	c.await("the agent has been well for a while", func() error {
		if goodFor, _ := n.health.goodFor(time.Now()); goodFor < backWithin+linger {
			return fmt.Errorf("only for %s", goodFor)
		}
		return nil
	})
	c.bootstrap(n)
	n.heartbeat.restart()
}

// disturbConsul sends a signal, and then wakes Consul or starts it again.
func (c *cluster) disturbConsul(name string, consul *rig.Consul, signal syscall.Signal) {
	c.signal(name, consul.Process, signal)
	if signal == syscall.SIGSTOP {
		time.Sleep(6 * time.Second) // longer than the TCP checks' timeout
		c.signal(name, consul.Process, syscall.SIGCONT)
		return
	}
	consul.Wait(c.t)
	time.Sleep(time.Second)
	consul.Start(c.t)
	c.timeline.add("%s is back", name)
}

func onConsulAgent(signal syscall.Signal) func(*cluster, *node) {
	return func(c *cluster, n *node) {
		n.mayBeUnregistered.Store(signal == syscall.SIGTERM) // with which the agent leaves the cluster
		n.consulIsRestarting.Store(signal != syscall.SIGSTOP)
		c.disturbConsul("Consul on "+n.name(), n.consul(), signal)
		time.Sleep(backWithin)
		n.consulIsRestarting.Store(false)
		c.awaitConsulSync()
	}
}

func onConsulServer(signal syscall.Signal) func(*cluster, *node) {
	return func(c *cluster, _ *node) {
		c.watcher.serverIsDown.Store(true)
		c.disturbConsul("Consul's server", c.consul, signal)
		c.watcher.serverIsDown.Store(false)
		c.awaitConsulSync()
	}
}
