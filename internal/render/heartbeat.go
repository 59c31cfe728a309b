package render

import (
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
)

// NomadWithoutServices is the Nomad config for an operator who defines the agent's services in Consul's own config.
const NomadWithoutServices = Marker + `. Consul's own config defines this agent's services,
# with the health checks that Nomad cannot give them.
consul {
  auto_advertise = false
}
`

func heartbeatArgs(in Input) []string {
	args := append([]string{"--node", in.Config.Node}, in.probeFlags()...)
	if listen := in.Config.Heartbeat.MetricsListen; listen != (network.HostPort{}) {
		args = append(args, "--metrics-listen", listen.String())
	}
	if in.Agent.Server {
		local := in.Agent.Local
		args = append(args, "--rpc-address", local.RPC.String(), "--serf-address", local.Serf.String())
	}
	var advertised []string
	for _, address := range in.Agent.MayRegisterAt {
		advertised = append(advertised, address.String())
	}
	if len(advertised) > 0 {
		args = append(args, "--advertise", strings.Join(advertised, ","))
	}
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		if grace := in.Agent.Consul.Grace[mode]; grace > 0 {
			args = append(args, "--"+string(mode)+"-grace", grace.String())
		}
	}
	return append(args, in.agentTarget())
}

// heartbeatEnv returns the variables with which the heartbeat reaches the same Consul as Nomad, with its own token.
func heartbeatEnv(in Input) []string {
	access := in.Agent.Consul.Access
	access.TokenFile = in.ConsulTokenFile
	return access.Environment()
}

// HeartbeatDigest returns what a heartbeat that runs with the rendered arguments reports as consul.MetaSettings.
func (in Input) HeartbeatDigest() string {
	target, _ := probe.ParseTarget(in.agentTarget()) // it was made from a parsed address
	check := probe.Checker{
		Target: target, Credentials: probe.IdentityDir(in.Identity.Dir),
		Fallback: in.Config.Agent.Address.String(), ServerName: in.Config.Agent.ServerName,
	}
	o := heartbeat.Options{Checker: check, Consul: consul.Options{TokenFile: in.ConsulTokenFile}}
	o.Agent.Advertised = in.Agent.MayRegisterAt
	o.Grace = in.Agent.Consul.Grace
	if in.Agent.Server { // only a server's heartbeat is given the RPC and Serf addresses
		o.Agent.Local = in.Agent.Local
	}
	return o.Digest()
}

// ConsulPolicy returns the least ACL policy with which the heartbeat and verify work on an agent of the given modes.
func ConsulPolicy(names nomadconf.Consul, modes ...nomad.Mode) []byte {
	nameOf := map[nomad.Mode]string{nomad.Server: names.ServerService, nomad.Client: names.ClientService}
	var services []string
	for _, mode := range modes {
		services = append(services, nameOf[mode])
	}
	out := []byte(header + "\n# The checks on Nomad's own services, and the heartbeat's service.\n")
	for _, service := range slices.Compact(append(services, consul.HeartbeatService)) {
		out = fmt.Appendf(out, "service %q {\n  policy = \"write\"\n}\n", service)
	}
	return append(out, `
# Consul shows a check, or a service in the catalog, only to those who may read its node.
node_prefix "" {
  policy = "read"
}
`...)
}
