package failsafe_test

import (
	"fmt"
	"net"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// startAgent starts an agent that is server and client, on a Consul that drops a service that only warns.
func startAgent(t *testing.T, o rig.ConsulOptions) *rig.Nomad {
	t.Helper()
	o.OnlyPassing, o.NoScripts = true, true
	consul := rig.StartConsul(t, o)
	agent := rig.StartNomad(t, rig.NomadOptions{
		Consul: consul, ConsulToken: consul.NomadToken(t), AlsoClient: true, ACL: o.ACL,
	})
	rig.Eventually(t, "Nomad registers itself", (&node{Node: &rig.Node{Nomad: agent}, consul: consul}).inDNS)
	return agent
}

// startConsul starts a Consul that drops a service that only warns.
func startConsul(t *testing.T, host rig.Host) *rig.Consul {
	t.Helper()
	return rig.StartConsul(t, rig.ConsulOptions{OnlyPassing: true, Host: host})
}

// startConsulClient starts a Consul server with ACLs, and returns a client agent that has joined it.
func startConsulClient(t *testing.T, extra string) *rig.Consul {
	t.Helper()
	server := rig.StartConsul(t, rig.ConsulOptions{ACL: true, OnlyPassing: true})
	return server.StartClient(t, rig.ClientOptions{Name: "consul-client", Extra: extra})
}

// overrides is the config file that Nomad reads last, since it goes by name.
const overrides = "overrides.hcl"

// startServer starts a lone Nomad server, with settings that override the rig's, and waits until it is in DNS.
func startServer(t *testing.T, o rig.NomadOptions, settings ...string) *rig.Nomad {
	t.Helper()
	o.ConsulToken = o.Consul.NomadToken(t)
	agent := rig.NewNomad(t, o)
	rig.Write(t, filepath.Join(agent.ConfigDir, overrides), strings.Join(settings, "\n"))
	agent.Start(t)
	agent.AwaitHealthy(t)
	rig.Eventually(t, "Nomad registers itself", o.Consul.API().Answers("/v1/health/service/nomad?tag=http", "_nomad-"))
	return agent
}

// advertise returns Nomad's setting for the address of its HTTP port.
func advertise(address string) string { return fmt.Sprintf("advertise { http = %q }", address) }

// bindLoopback is Nomad's setting that keeps other hosts from its HTTP port.
const bindLoopback = `addresses { http = "127.0.0.1" }`

// editConfig replaces text in the agent's main config file.
func editConfig(t *testing.T, agent *rig.Nomad, old, replacement string) {
	t.Helper()
	rig.Edit(t, filepath.Join(agent.ConfigDir, "nomad.hcl"), old, replacement)
}

// lanAddress returns the HTTP address of an agent that has a host of its own.
func lanAddress(agent *rig.Nomad) string {
	return net.JoinHostPort(agent.Host.IP, fmt.Sprint(agent.HTTP))
}

// leaderFirst waits until all the servers are healthy and vote, and moves their leader to the front.
func leaderFirst(t *testing.T, nodes []*node) {
	t.Helper()
	for _, n := range nodes {
		n.Nomad.AwaitHealthy(t)
	}
	rig.Eventually(t, "every server votes", func() error {
		var raft struct{ Servers []raftPeer }
		if err := getJSON(nodes[0].Nomad.API(), "/v1/operator/raft/configuration", &raft); err != nil {
			return err
		}
		voters := slices.DeleteFunc(raft.Servers, func(peer raftPeer) bool { return !peer.Voter })
		leader := slices.IndexFunc(nodes, func(n *node) bool {
			return slices.Contains(voters, raftPeer{Node: n.Nomad.Name + ".global", Voter: true, Leader: true})
		})
		if len(voters) < len(nodes) || leader < 0 {
			return fmt.Errorf("the voters are %+v", voters)
		}
		nodes[0], nodes[leader] = nodes[leader], nodes[0]
		return nil
	})
}

type raftPeer struct {
	Node          string
	Voter, Leader bool
}
