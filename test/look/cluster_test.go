// Package look_test holds each refusal of set-up's first step, with its control, on real Nomad and Consul.
package look_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/look"
	"github.com/healthcert/healthcert/test/rig"
)

// A cluster is one agent that is server and client, and a Consul with ACLs and TLS.
type cluster struct {
	consul *rig.Consul
	node   *rig.Node
	// policy is the least that the heartbeat needs, and token has it.
	policy, token string
}

func TestLook(t *testing.T) {
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: true, OnlyPassing: true, NoScripts: true})
	agent := rig.StartNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), AlsoClient: true, ACL: true})
	c := &cluster{consul: consul, node: newNode(t, agent)}
	c.policy = c.node.Healthcert(t, "config", "consul-policy", "--nomad-config", agent.ConfigDir).Must(t)
	c.token = consul.Token(t, c.policy)
	inDNS := rig.All(consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf), consul.Resolves("nomad-client", agent.HTTP))
	rig.Eventually(t, "Nomad registers itself", inDNS)

	stop := rig.Throughout(t, "the agent is in DNS", inDNS)
	t.Run("a good node is left as it was", c.testLeavesNoTrace)
	t.Run("all problems come at once", c.testAllAtOnce)
	t.Run("Consul answers", c.testConsulAnswers)
	t.Run("the heartbeat's token", c.testHeartbeatToken)
	t.Run("the token's fix works", c.testTokenFix)
	t.Run("bootstrap's tokens", c.testBootstrapTokens)
	t.Run("Nomad is not registered", c.testUnregistered)
	t.Run("the agent", c.testAgent)
	t.Run("ports", c.testPorts)
	t.Run("the units' users", c.testUnitUsers)
	t.Run("what the units hide", c.testSandbox)
	stop()
	t.Run("script checks, and Consul's user", c.testScriptChecks) // this restarts Consul
}

// newNode writes a node's config and identity, with a checker that has nothing to do with Consul.
func newNode(t *testing.T, agent *rig.Nomad) *rig.Node {
	t.Helper()
	n := rig.NewNode(t, agent)
	n.Bootstrap(t, "--ca-key", agent.CA.KeyFile, "--checker", "haproxy").Must(t)
	return n
}

func planFor(t *testing.T, n *rig.Node, kind checker.Kind) look.Plan {
	t.Helper()
	settings, err := config.Load(n.Config)
	rig.Must(t, err)
	agent, err := nomadconf.Load([]string{n.Nomad.ConfigDir})
	rig.Must(t, err)
	probe := rig.Write(t, filepath.Join(rig.Dir(t), "bin", "healthprobe"), "#!/bin/sh\n")
	rig.Must(t, os.Chmod(probe, 0o755))
	return look.Plan{
		Node:    checker.Node{Config: settings, Identity: settings.Identities[0], Agent: agent, Probe: probe, RelayListen: rig.Addr(t)},
		Checker: kind, NomadConfig: []string{n.Nomad.ConfigDir}, Command: []string{"echo", "up"},
	}
}

// plan returns a plan with the given token, or with none for "".
func (c *cluster) plan(t *testing.T, kind checker.Kind, token string) look.Plan {
	t.Helper()
	p := planFor(t, c.node, kind)
	p.ConsulConfigDir, p.Node.ConsulToken = c.consul.ConfigDir, token
	if token != "" {
		p.Node.ConsulTokenFile = rig.Write(t, filepath.Join(rig.Dir(t), "it's secret", "token"), token+"\n")
	}
	return p
}

// passes fails the test if the report has a problem. It returns the warnings.
func passes(t *testing.T, r look.Report) string {
	t.Helper()
	rig.Must(t, r.Err())
	return strings.Join(r.Warnings, "\n")
}

// refuses fails the test unless the report has exactly one problem, with all the parts. It returns the fix.
func refuses(t *testing.T, r look.Report, parts ...string) string {
	t.Helper()
	if len(r.Problems) != 1 {
		t.Fatalf("want one problem, got %+v", r)
	}
	rig.Fails(t, r.Err(), parts...)
	return r.Problems[0].Fix
}

func run(t *testing.T, fix string) {
	t.Helper()
	rig.Command("sh", "-c", fix).Must(t)
}

func (c *cluster) testLeavesNoTrace(t *testing.T) {
	p := c.plan(t, checker.Consul, c.token)
	dirs := []string{c.node.Dir, c.consul.ConfigDir, c.node.Nomad.ConfigDir}
	before, registered := rig.Snapshot(t, dirs...), c.trials()
	p.DryRun = true
	rig.Equal(t, passes(t, look.Up(t.Context(), p)), "")
	rig.Equal(t, passes(t, look.Bootstrap(t.Context(), p)), "")
	rig.Equal(t, c.trials(), registered)

	p.DryRun = false
	rig.Equal(t, passes(t, look.Up(t.Context(), p)), "")
	rig.Eventually(t, "Consul has seen a trial", c.consul.Logged("trial-healthcert-"))
	rig.Equal(t, rig.Snapshot(t, dirs...), before)
	for _, path := range []string{"/v1/agent/checks", "/v1/agent/services"} {
		body, err := c.consul.API().Get(path)
		rig.Must(t, err)
		rig.Lacks(t, body, "trial")
	}
}

// trials counts the lines in Consul's log about a trial registration.
func (c *cluster) trials() int { return strings.Count(c.consul.Log(), "trial-healthcert-") }

func (c *cluster) testAllAtOnce(t *testing.T) {
	p := c.plan(t, checker.Consul, "")
	p.Node.Config.Agent.Address.Port = rig.Port(t)
	p.Node.Config.Gate.Listen.Addr = c.consul.Address
	r := look.Up(t.Context(), p)
	rig.Equal(t, len(r.Problems), 3)
	rig.Fails(t, r.Err(), "not running", "no token", fmt.Sprintf(`in use by "consul" (process %d)`, c.consul.Pid()))
}
