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
		time.Sleep(linger)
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
	var tags []string
	for _, agent := range c.consulAgents {
		tag := rand.Text()
		tags = append(tags, tag)
		c.await("the Consul agent at "+agent.Host.IP+" takes a service", func() error {
			canary := fmt.Sprintf(`{"Name": "canary", "Tags": [%q]}`, tag)
			_, err := agent.API().OK(http.MethodPut, "/v1/agent/service/register", canary)
			return err
		})
	}
	c.await("the catalog has each of them", c.consul.API().Answers("/v1/health/service/canary?passing", tags...))
}
