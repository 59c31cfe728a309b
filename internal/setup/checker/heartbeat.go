package checker

import (
	"fmt"
	"slices"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

func heartbeatArgs(n Node) []string {
	args := n.heartbeatFlags()
	if ttl := heartbeat.ShortestTTL(heartbeat.DefaultInterval, n.probeTimeout()); ttl > heartbeat.DefaultTTL {
		args = append(args, "--ttl", ttl.String())
	}
	return append(args, n.agentTarget())
}

func failSafeArgs(n Node) []string {
	args := append([]string{"--fail-safe", "--node", n.Config.Node}, n.heartbeatFlags()...)
	if n.Agent.Server {
		args = append(args, "--rpc-address", n.Agent.Local.RPC.String(), "--serf-address", n.Agent.Local.Serf.String())
	}
	return append(args, n.agentTarget())
}

func (n Node) heartbeatFlags() []string {
	if listen := n.Config.Heartbeat.MetricsListen; listen != (network.HostPort{}) {
		return append(n.probeFlags(), "--metrics-listen", listen.String())
	}
	return n.probeFlags()
}

// Checker returns the check that the node's daemon makes.
func (n Node) Checker() (probe.Checker, error) {
	target, err := probe.ParseTarget(n.agentTarget())
	return probe.Checker{
		Target: target, Credentials: probe.IdentityDir(n.Identity.Dir), Fallback: n.Config.Agent.Address.String(),
		ServerName: n.Config.Agent.ServerName, Timeout: n.probeTimeout(),
	}, err
}

// HeartbeatDigest returns what a heartbeat that runs with the arguments of the Consul
// checker reports as heartbeat.MetaSettings.
func (n Node) HeartbeatDigest() (string, error) {
	check, err := n.Checker()
	o := heartbeat.Options{Checker: check, Consul: consul.Options{TokenFile: n.ConsulTokenFile}}
	if n.Agent.Server {
		o.RPC, o.Serf = n.Agent.Local.RPC, n.Agent.Local.Serf
	}
	return o.Digest(), err
}

// ConsulPolicy returns the least ACL policy with which the heartbeat and verify work on an agent of the given modes.
func ConsulPolicy(names nomadconf.Consul, modes ...nomad.Mode) []byte {
	var services []string
	for _, mode := range modes {
		services = append(services, map[nomad.Mode]string{nomad.Server: names.ServerService, nomad.Client: names.ClientService}[mode])
	}
	out := []byte(header + "\n# The checks on Nomad's own services, and the heartbeat's service.\n")
	for _, service := range slices.Compact(append(services, heartbeat.ServiceName)) {
		out = fmt.Appendf(out, "service %q {\n  policy = \"write\"\n}\n", service)
	}
	return append(out, "\n# Consul shows a check, or a service in the catalog, only to those who may read its node.\nnode_prefix \"\" {\n  policy = \"read\"\n}\n"...)
}

// consulEnv returns the variables with which the heartbeat reaches the same Consul as
// Nomad. Nomad's token, its token file and its password are left out.
func consulEnv(n Node) []string {
	access := n.Agent.Consul.Access
	access.TokenFile = n.ConsulTokenFile
	return access.Environment()
}

func heartbeatSteps(n Node) (steps []string) {
	access := n.Agent.Consul.Access
	if (access.Token != "" || access.TokenFile != "") && n.ConsulTokenFile == "" {
		steps = append(steps, "Consul seems to have ACLs on: run this again with --consul-token-file, for a token with the policy from \"healthcert config consul-policy\"")
	}
	if access.Auth != "" {
		steps = append(steps, "Give the heartbeat CONSUL_HTTP_AUTH, in a file of its own that only root can read")
	}
	if files := slices.DeleteFunc([]string{n.ConsulTokenFile, access.KeyFile}, func(f string) bool { return f == "" }); len(files) > 0 {
		steps = append(steps, "Let the heartbeat's user read: "+shell.Join(files))
	}
	return steps
}
