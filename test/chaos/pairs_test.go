//go:build chaos

package chaos_test

import (
	"syscall"
	"time"
)

// An outage is a fault of the agent's that lasts until it is ended.
type outage struct {
	death
	signal syscall.Signal
	// needsHeartbeat is true if only a running heartbeat takes the agent out of DNS.
	needsHeartbeat bool
	end            func(*cluster, *node)
}

// pairsWith returns the kinds in which the agent is killed or frozen beside a fault of ours.
func pairsWith(ours lastingFault) []kind {
	killed := outage{
		death:  death{"killed, beside a fault of ours", killedWithin},
		signal: syscall.SIGKILL, end: (*cluster).startAgent,
	}
	frozen := outage{
		death:  death{"frozen, beside a fault of ours", frozenWithin},
		signal: syscall.SIGSTOP, end: (*cluster).thaw, needsHeartbeat: true,
	}
	return []kind{
		{"kill-agent+" + ours.name, rare, anyNode, pair(killed, ours)},
		{"freeze-agent+" + ours.name, rare, anyNode, pair(frozen, ours)},
	}
}

// pair begins the two faults in either order. The agent's ends first, so the agent must return to DNS beside ours.
//
// The promised times hold whatever our fault is, with one exception:
// while no heartbeat runs, a frozen agent may stay in DNS or return to it.
func pair(agents outage, ours lastingFault) func(*cluster, *node) {
	return func(c *cluster, n *node) {
		var endOurs func()
		oursIsFirst := c.coinFlip()
		if oursIsFirst {
			endOurs = ours.begin(c, n)
			ours.awaitEffect(c, n)
		}
		since := c.signalAgents(agents.signal, n)
		if oursIsFirst && ours.effect == noHeartbeat && agents.needsHeartbeat {
			time.Sleep(linger) // nothing is promised
		} else {
			c.watcher.expectOut(agents.death, since, n.services())
		}
		if !oursIsFirst {
			endOurs = ours.begin(c, n)
		}
		agents.end(c, n)
		c.awaitHealthy(healthyWithin)
		c.await("the agent is back in DNS", c.watcher.areWell(n))
		ours.awaitEffect(c, n)
		endOurs()
	}
}
