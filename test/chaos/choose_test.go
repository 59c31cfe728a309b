//go:build chaos

package chaos_test

import (
	"slices"
)

// A chooser picks the node for a fault.
type chooser func(*cluster) *node

func (c *cluster) nodesWhere(wanted func(*node) bool) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return !wanted(n) })
}

func (c *cluster) servers() []*node { return c.nodesWhere((*node).isServer) }

// peersOf returns the other servers for a server, and the other clients for a client.
func (c *cluster) peersOf(n *node) []*node {
	return c.nodesWhere(func(other *node) bool { return other != n && other.role == n.role })
}

func (c *cluster) oneOf(nodes []*node) *node { return nodes[c.random.IntN(len(nodes))] }

func (c *cluster) coinFlip() bool { return c.random.IntN(2) == 0 }

func anyNode(c *cluster) *node { return c.oneOf(c.nodes) }

func anyServer(c *cluster) *node { return c.oneOf(c.servers()) }

func anyClient(c *cluster) *node {
	return c.oneOf(c.nodesWhere(func(n *node) bool { return !n.isServer() }))
}

func nodeIn(layouts ...layout) chooser {
	return func(c *cluster) *node {
		return c.oneOf(c.nodesWhere(func(n *node) bool { return slices.Contains(layouts, n.layout) }))
	}
}

func theLeader(c *cluster) (leader *node) {
	c.await("there is a leader", func() (err error) {
		for _, leader = range c.servers() {
			if err = leader.api().Answers("/v1/status/leader", leader.rpcAddress())(); err == nil {
				break
			}
		}
		return err
	})
	return leader
}
