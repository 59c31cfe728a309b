//go:build chaos

package chaos_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"

	"github.com/healthcert/healthcert/test/rig"
)

// This file has the changes to what Nomad registers. Only the HTTP listener
// moves, since moving a server's others is a change of Raft's members.

// newAddress gives the host a new address, as DHCP does. The host keeps its first one, for Raft.
func newAddress(c *cluster, n *node) {
	old, to := n.httpService(), *n.advertised.Load()
	from := to.Host
	const firstLease, leases = 100, 150
	to.Host = fmt.Sprint("10.77.0.", firstLease+c.addressesLeased%leases)
	c.addressesLeased++
	c.restartWith(n, func() {
		n.host.RunIP(c.t, "address add "+to.Host+"/24 dev eth0")
		if from != n.host.IP {
			n.host.RunIP(c.t, "address delete "+from+"/24 dev eth0")
		}
		c.advertise(n, to)
	})
	c.await("the heartbeat follows by itself", c.isAttached(n))
	if from != n.host.IP {
		c.await("the lost address is out of DNS", c.watcher.isOut(old))
	}
	c.run(n, "up")
	c.deregister(n, func(i instance) bool { return i.isAt(old) })
}

// newPort moves the listener off the default port, or back.
func newPort(c *cluster, n *node) {
	old, to := n.httpService(), *n.advertised.Load()
	if to.Port == n.agent.HTTP {
		to.Port += 1000
	} else {
		to.Port = n.agent.HTTP
	}
	c.restartWith(n, func() { c.advertise(n, to) })
	c.run(n, "up")
	c.await("the old port is out of DNS", c.watcher.isOut(old))
	c.deregister(n, func(i instance) bool { return i.isAt(old) })
}

func newTags(c *cluster, n *node) {
	tag := fmt.Sprint("tag", c.random.Uint32())
	c.restartWith(n, func() { c.configure(n, "tags", fmt.Sprintf("consul {\n  tags = [%q]\n}\n", tag)) })
	c.await("DNS has the new tag", func() error {
		addresses, err := c.consul.Addresses(tag + "." + n.serviceName())
		if err == nil && len(addresses) != len(n.services()) {
			err = fmt.Errorf("it has %v", addresses)
		}
		return err
	})
	c.run(n, "up")
	c.deregister(n, func(i instance) bool {
		return slices.ContainsFunc(n.services(), i.isAt) && !slices.Contains(i.Service.Tags, tag)
	})
}

// restartWith ends the agent, cleanly or not, and starts it with a changed config. It
// returns when the agent has been back for a while, and our own config is still out of date.
func (c *cluster) restartWith(n *node, change func()) {
	if c.coinFlip() {
		c.shutDown(n)
	} else {
		c.kill(n, "killed")
	}
	n.granted.add(notRegistered)
	change()
	c.startAgent(n)
	c.awaitHealthy(healthyWithin)
	c.await("the agent has been well for a while", rig.All(n.health.wellFor(backWithin+linger), c.watcher.areWell(n)))
}

// deregister removes what a killed agent has left behind, so that the next fault finds none of it.
func (c *cluster) deregister(n *node, isLeftover func(instance) bool) {
	c.await("the leftovers are gone", func() error {
		instances, err := readCatalog(c.consul, n.serviceName())
		if i := slices.IndexFunc(instances, isLeftover); i >= 0 {
			id := instances[i].Service.ID
			_, err = n.consul().API().OK(http.MethodPut, "/v1/agent/service/deregister/"+id, "")
			return errors.Join(fmt.Errorf("the catalog had %s", id), err)
		}
		return err
	})
}
