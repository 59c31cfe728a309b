//go:build chaos

package chaos_test

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// This file has the faults of Nomad's agents.

// signalAgents returns the time just before the first signal.
func (c *cluster) signalAgents(signal syscall.Signal, nodes ...*node) (since time.Time) {
	since = time.Now()
	for _, n := range nodes {
		c.signal("Nomad on "+n.name, n.agent.Process, signal)
	}
	return since
}

// kill kills the agent, and waits until it has left DNS.
func (c *cluster) kill(n *node, how string) {
	c.watcher.expectOut(death{how, killedWithin}, c.signalAgents(syscall.SIGKILL, n), n.services())
}

// freeze freezes the agent, and waits until it has left DNS. It returns when the agent froze.
func (c *cluster) freeze(n *node, how string) (since time.Time) {
	since = c.signalAgents(syscall.SIGSTOP, n)
	c.watcher.expectOut(death{how, frozenWithin}, since, n.services())
	return since
}

func (c *cluster) thaw(n *node) { c.signalAgents(syscall.SIGCONT, n) }

// shutDown stops the agent cleanly, which makes it deregister its services.
func (c *cluster) shutDown(n *node) {
	n.granted.add(notRegistered)
	c.signalAgents(syscall.SIGTERM, n)
	n.agent.Wait(c.t)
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

func freezeAgent(c *cluster, n *node) {
	c.freeze(n, "frozen")
	c.thaw(n)
}

// loseQuorum freezes the other two servers. The one that is left must leave http, and stay in rpc and serf.
func loseQuorum(c *cluster, n *node) {
	others := c.peersOf(n)
	since := c.signalAgents(syscall.SIGSTOP, others...)
	leaving := append(servicesOf(others...), n.httpService())
	c.watcher.expectOut(death{"leaderless, beside two frozen", frozenWithin}, since, leaving)
	c.signalAgents(syscall.SIGCONT, others...)
}

// droppedWithin is the longest that Consul takes to drop a critical service: a minute, and then its next sweep.
const droppedWithin = time.Minute + 30*time.Second

// killAgentForLong starts the agent only once Consul has dropped its services, and our checks with them.
func killAgentForLong(c *cluster, n *node) {
	c.kill(n, "killed")
	release := c.watcher.keepOut(n.services())
	c.awaitWithin(droppedWithin+linger, "Consul drops the services", func() error {
		agents, _, err := c.registrations(n)
		if len(agents) > 0 {
			return fmt.Errorf("it still has %s", agents[0].address())
		}
		return err
	})
	release()
	n.granted.add(notRegistered)
	c.startAgent(n)
}

// freezeAgentForLong shows that Consul keeps a frozen agent's services, so that the agent returns as soon as ever.
func freezeAgentForLong(c *cluster, n *node) {
	c.freeze(n, "frozen")
	release := c.watcher.keepOut(n.services())
	time.Sleep(droppedWithin)
	release()
	c.thaw(n)
	if n.isServer() { // Serf has given up on it, and would try it again only every 30 s, at random
		for _, other := range c.peersOf(n) {
			_, err := other.api().OK(http.MethodPut, "/v1/agent/join?address="+n.serfAddress(), "")
			c.must(other.name+" joins "+n.name, err)
		}
	}
}

func newAgentCertificate(c *cluster, n *node) {
	cert := n.agent.CA.NomadCert(c.t, string(n.role))
	rig.Write(c.t, n.agent.CertFile, rig.Read(c.t, cert.CertFile))
	rig.Write(c.t, n.agent.KeyFile, rig.Read(c.t, cert.KeyFile))
	c.signalAgents(syscall.SIGHUP, n)
	api := n.api()
	api.TLS.VerifyConnection = func(state tls.ConnectionState) error {
		if !state.PeerCertificates[0].Equal(cert.Leaf()) {
			return errors.New("it shows the old one")
		}
		return nil
	}
	c.await("the agent shows the new certificate", api.Answers("/v1/agent/health?type=none"))
	time.Sleep(linger)
}
