package checker

import (
	"slices"

	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

func heartbeatArgs(n Node) []string {
	args := n.probeFlags()
	if ttl := heartbeat.ShortestTTL(heartbeat.DefaultInterval, n.probeTimeout()); ttl > heartbeat.DefaultTTL {
		args = append(args, "--ttl", ttl.String())
	}
	return append(args, n.agentTarget())
}

// consulEnv returns the variables with which the heartbeat reaches the same Consul as
// Nomad. Nomad's token and password are left out.
func consulEnv(n Node) []string {
	access := n.Agent.Consul.Access
	access.TokenFile = n.ConsulTokenFile
	return access.Environment()
}

func consulTTLSteps(n Node) (steps []string) {
	access := n.Agent.Consul.Access
	if access.Token != "" && n.ConsulTokenFile == "" {
		steps = append(steps, "Consul seems to have ACLs on: run this again with --consul-token-file, for a token that may write Nomad's services")
	}
	if access.Auth != "" {
		steps = append(steps, "Give the heartbeat CONSUL_HTTP_AUTH, in a file of its own that only root can read")
	}
	if files := slices.DeleteFunc([]string{n.ConsulTokenFile, access.KeyFile}, func(f string) bool { return f == "" }); len(files) > 0 {
		steps = append(steps, "Let the heartbeat's user read: "+shell.Join(files))
	}
	return steps
}
