// Package failsafe_test holds the two promises of the checker "consul", beside real
// Nomad and Consul: no fault of healthcert's takes a healthy agent out of DNS, and a dead one leaves.
package failsafe_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// The promised times.
const (
	killedWithin = 3 * time.Second
	frozenWithin = 12 * time.Second
	// silentWithin is for an agent that answers nothing at all. The manual says "about 7 s".
	silentWithin = 8500 * time.Millisecond
	// backWithin is for an agent that is healthy again.
	backWithin = 3 * time.Second
)

// A node is an agent with its gate and its heartbeat.
type node struct {
	*rig.Node
	consul    *rig.Consul
	heartbeat *rig.Process
	// command is the heartbeat's, as bootstrap printed it.
	command          string
	token, tokenFile string
}

// attach bootstraps a running agent with a token of the least policy, and starts the gate.
func attach(t *testing.T, agent *rig.Nomad) *node {
	t.Helper()
	n := &node{Node: rig.NewNode(t, agent), consul: agent.Consul}
	flags := []string{"--ca-key", agent.CA.KeyFile}
	if n.consul.ACL {
		n.tokenFile = filepath.Join(n.Dir, "token")
		n.newToken(t)
		flags = append(flags, "--consul-token-file", n.tokenFile)
	}
	n.command = rig.PrintedCommand(t, n.Bootstrap(t, flags...).Must(t), "heartbeat")
	n.StartGate(t)
	return n
}

func (n *node) newToken(t *testing.T) {
	t.Helper()
	n.token = n.consul.Token(t, n.Healthcert(t, "config", "consul-policy", "--nomad-config", n.Nomad.ConfigDir).Must(t))
	rig.Write(t, n.tokenFile, n.token)
}

func (n *node) heartbeatCommand(t *testing.T, flags ...string) rig.Cmd {
	t.Helper()
	return n.Host.Inside(t, rig.Command("sh", "-c", "exec "+n.command+" "+strings.Join(flags, " ")))
}

func (n *node) startHeartbeat(t *testing.T, flags ...string) {
	t.Helper()
	n.heartbeat = n.heartbeatCommand(t, flags...).Start(t)
	attached := rig.All(n.heartbeat.Logged("attached a check"), n.ownService("passing"))
	n.heartbeat.Await(t, "the heartbeat has attached", attached)
}

// ownService returns a check that the catalog has the node's heartbeat in the given state.
func (n *node) ownService(status string, parts ...string) func() error {
	filter := fmt.Sprintf(`?filter=CheckID=="healthcert-heartbeat-%s"`, n.Nomad.Name)
	return rig.All(
		n.consul.API().Answers("/v1/health/checks/healthcert"+filter, `"Status":"`+status),
		n.consul.API().Answers("/v1/agent/checks"+filter, parts...))
}

func (n *node) inDNS() error {
	a := n.Nomad
	return rig.All(n.consul.Resolves("nomad", a.HTTP, a.RPC, a.Serf), n.consul.Resolves("nomad-client", a.HTTP))()
}

func (n *node) outOfDNS() error {
	return rig.All(n.consul.Resolves("nomad"), n.consul.Resolves("nomad-client"))()
}

// freeze stops the agent, and returns when it began to.
func (n *node) freeze(t *testing.T) time.Time {
	t.Helper()
	began := time.Now()
	n.Nomad.Signal(t, syscall.SIGSTOP)
	return began
}

func (n *node) thaw(t *testing.T) {
	t.Helper()
	n.Nomad.Signal(t, syscall.SIGCONT)
}
