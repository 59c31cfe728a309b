//go:build chaos

package chaos_test

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// This file has the faults of Consul's agents and of its server.

// syncPause is the longest that a Consul agent sends nothing to the catalog when it has found a server.
const syncPause = 3 * time.Second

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
		for _, user := range c.nodesWhere(func(other *node) bool { return other.consul() == n.consul() }) {
			if signal != syscall.SIGSTOP {
				user.granted.add(notRunYet)
			}
			if signal == syscall.SIGTERM { // with which the Consul agent leaves the cluster
				user.granted.add(notRegistered)
			}
		}
		c.disturbConsul("the Consul agent of "+n.name, n.consul(), signal)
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

// awaitConsulSync waits until each Consul agent copies changes to the catalog again. An agent that has
// failed to reach its server waits 15 s or more before it tries again, and until then DNS cannot change.
func (c *cluster) awaitConsulSync() {
	c.t.Helper()
	time.Sleep(syncPause) // or a canary could get through just before such a pause begins
	c.sendCanaries()
	c.sendCanaries() // the first may have come with the end of one pause, and another can follow at once
}

// sendCanaries changes a service at each Consul agent, and waits until the catalog shows that. It repeats
// the change, because an agent that has failed to send one tries again only with the next, or after minutes.
func (c *cluster) sendCanaries() {
	c.t.Helper()
	for _, agent := range c.consulAgents {
		tag := rand.Text()
		canary := fmt.Sprintf(`{"Name": "canary", "Tags": [%q]}`, tag)
		c.await("the Consul agent at "+agent.Host.IP+" syncs", func() error {
			if _, err := agent.API().OK(http.MethodPut, "/v1/agent/service/register", canary); err != nil {
				return err
			}
			return retry(time.Second, c.consul.API().Answers("/v1/health/service/canary?passing", tag))
		})
	}
}
