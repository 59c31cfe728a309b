//go:build chaos

package chaos_test

import (
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// This file has the faults of the heartbeat's Consul token.

func (c *cluster) writeNewToken(n *node) {
	policy := n.healthcert("config", "consul-policy", "--nomad-config", n.agent.ConfigDir).Must(c.t)
	n.token = c.consul.Token(c.t, policy)
	rig.Write(c.t, n.path(tokenFile), n.token)
	c.timeline.add("wrote a new token for %s", n.name)
}

func (c *cluster) deleteToken(token string) {
	c.consul.DeleteToken(c.t, token)
	c.timeline.add("deleted a token")
}

// deleteToken is slow, because a Consul agent remembers a token for up to 30 s.
func deleteToken(c *cluster, n *node) {
	verify := n.healthcert("verify", "--all")
	c.await("verify passes", verify.ExitsWith(c.t, 0))
	c.deleteToken(n.token)
	c.await("the metric says that Consul refuses", n.metric("healthprobe_consul_refused 1"))
	c.await("verify fails", verify.ExitsWith(c.t, 1))
	verify.Exits(c.t, 1, "ACL not found")
	time.Sleep(linger)
	c.writeNewToken(n)
}

// freezeAgentDeleteToken leaves a critical verdict that the heartbeat cannot clear. The agent
// returns to DNS when Consul has dropped its services and Nomad has registered them again.
func freezeAgentDeleteToken(c *cluster, n *node) {
	c.freeze(n, "frozen")
	n.granted.add(tokenIsLost)
	c.deleteToken(n.token)
	time.Sleep(3 * time.Second)
	c.thaw(n)
	limit, _ := tokenIsLost.limit() // the watcher enforces it
	c.awaitWithin(limit+patience, "the agent is back in DNS", c.watcher.areWell(n))
	c.writeNewToken(n)
}

func (c *cluster) rotateToken(n *node) {
	old := n.token
	c.writeNewToken(n)
	c.deleteToken(old)
}

// rotateTokenKillAgent may kill the agent before the heartbeat has seen the new token.
func rotateTokenKillAgent(c *cluster, n *node) {
	c.rotateToken(n)
	time.Sleep(time.Duration(c.random.Int64N(int64(2 * time.Second))))
	c.kill(n, "killed after a token rotation")
	c.startAgent(n)
}

func rotateTokenStopHeartbeatKillAgent(c *cluster, n *node) {
	attached := n.heartbeat.logs("attached a check", 2*len(n.services())) // two on each service
	c.rotateToken(n)
	c.await("the heartbeat has used the new token", attached)
	stopHeartbeatKillAgent(c, n)
}
