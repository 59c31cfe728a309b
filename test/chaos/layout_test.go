//go:build chaos

package chaos_test

import (
	"fmt"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/test/rig"
)

// A layout says where a node's Consul agent runs, and what stands at the address that Nomad advertises.
type layout string

const (
	// ownConsul has a Consul agent on the node, and advertises the node's address.
	ownConsul layout = "its own Consul agent"
	// sharedConsul uses one Consul agent, on another host, for all such nodes.
	sharedConsul layout = "a shared Consul agent"
	// behindNAT has its Consul agent on another host, as in a container. Neither host can reach the advertised address.
	behindNAT layout = "NAT, with Consul elsewhere"
	// behindForwarder advertises a TCP forwarder on another host, which accepts connections even for a dead agent.
	behindForwarder layout = "a forwarder"
)

// A role is what a Nomad agent is. Its value is the word that Nomad uses.
type role string

const (
	server role = "server"
	client role = "client"
)

// A plan describes one node.
type plan struct {
	name   string
	role   role
	layout layout
}

// everyLayout returns the campaign's cluster. A server must come first.
func everyLayout() []plan {
	return []plan{
		{"server-1", server, ownConsul},
		{"server-2", server, sharedConsul},
		{"server-3", server, sharedConsul},
		{"client-1", client, behindNAT},
		{"client-2", client, behindForwarder},
	}
}

// consulFor returns the Consul agent for a node on the host, and starts it if it is the first to need it.
func (c *cluster) consulFor(p plan, host rig.Host) *rig.Consul {
	if p.layout == sharedConsul {
		if sharers := c.nodesWhere(func(n *node) bool { return n.layout == sharedConsul }); len(sharers) > 0 {
			return sharers[0].consul()
		}
	}
	if p.layout == sharedConsul || p.layout == behindNAT {
		host = c.lan.Join(c.t)
	}
	agent := c.consul.StartClient(c.t, rig.ClientOptions{Name: "consul-of-" + p.name, Host: host})
	c.consulAgents = append(c.consulAgents, agent)
	return agent
}

// connect builds what the node's layout has at the address of its HTTP listener, and has Nomad advertise that.
func (c *cluster) connect(n *node) {
	at := network.HostPort{Host: n.host.IP, Port: n.agent.HTTP}
	switch n.layout {
	case behindNAT:
		at.Host = rig.PublicIP
		// The bridge's host passes nothing on, as a router may not for its own public address.
		deadEnd := fmt.Sprintf("route add %s via %s", rig.PublicIP, c.lan.IP)
		n.host.RunIP(c.t, deadEnd)
		n.consul().Host.RunIP(c.t, deadEnd)
	case behindForwarder:
		forwarder, target := c.lan.Join(c.t), at.String()
		at.Host = forwarder.IP
		forwarder.Forward(c.t, at.String(), target)
	case sharedConsul: // Nomad's own checks would otherwise dial Consul's host
		c.configure(n, "checks", "consul {\n  checks_use_advertise = true\n}\n")
	}
	c.advertise(n, at)
}

// advertise changes the address of the agent's HTTP service, from its next start.
func (c *cluster) advertise(n *node, at network.HostPort) {
	c.configure(n, "address", fmt.Sprintf("advertise {\n  http = %q\n}\nports {\n  http = %d\n}\n", at.Host, at.Port))
	n.advertised.Store(&at)
	c.timeline.add("%s will advertise %s", n.name, at)
}

// configure writes one of Nomad's config files, which overrides the rig's.
func (c *cluster) configure(n *node, topic, text string) {
	rig.Write(c.t, filepath.Join(n.agent.ConfigDir, "x-"+topic+".hcl"), text)
}
