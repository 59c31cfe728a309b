//go:build chaos

package chaos_test

import (
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// This file has the partitions. They drop packets with no error, so requests hang until they time out.

// partition cuts a host off from others, until heal is called.
func (c *cluster) partition(what string, host rig.Host, others ...rig.Host) (heal func()) {
	c.timeline.add("cutting off %s", what)
	undo := host.Partition(c.t, others...)
	return func() {
		undo()
		c.timeline.add("the partition has healed")
	}
}

func hostsOf(nodes []*node) (hosts []rig.Host) {
	for _, n := range nodes {
		hosts = append(hosts, n.host)
	}
	return hosts
}

// cutOffServer leaves a server without a leader. It must leave http, and stay in rpc and serf.
func cutOffServer(c *cluster, n *node) {
	heal := c.partition(n.name+" from the other servers", n.host, hostsOf(c.peersOf(n))...)
	c.watcher.expectOut(death{"cut off from the other servers", frozenWithin}, time.Now(), []service{n.httpService()})
	heal()
	// TCP doubles its pause after each lost packet, so a connection may stay silent for as long again as it was cut.
	c.awaitHealthy(2 * healthyWithin)
}

// cutOffClient must change nothing, since Nomad calls a client healthy as long as it knows of a server.
func cutOffClient(c *cluster, n *node) {
	heal := c.partition(n.name+" from every server", n.host, hostsOf(c.servers())...)
	time.Sleep(frozenWithin)
	heal()
}

// cutOffConsulAgent must change nothing either. The other Consul agents still tell the server that this one is alive.
func cutOffConsulAgent(c *cluster, n *node) {
	heal := c.partition("the Consul agent of "+n.name+" from its server", n.consul().Host, c.consul.Host)
	time.Sleep(frozenWithin)
	heal()
	c.awaitConsulSync()
}
