package consul

import (
	"context"
	"strings"
)

// This file recognises the services that Nomad registers in Consul.

// NomadPrefix starts the ID of every service that Nomad registers.
const NomadPrefix = "_nomad-"

// JobPrefix starts the IDs of the services of Nomad's jobs, which have the same metadata as the agent's.
const JobPrefix = NomadPrefix + "task-"

// NomadCheckPrefix starts the ID of every check that Nomad registers. On an agent's http service
// there is one only if Nomad registered the service with verify_https_client off.
const NomadCheckPrefix = NomadPrefix + "check-"

// agentPrefix starts the IDs of the services that a Nomad agent registers for itself. mode is "server" or "client".
func agentPrefix(mode string) string { return NomadPrefix + mode + "-" }

// filePrefix starts the IDs of the services that healthcert defines in a Consul config file.
// After a change of checker they replace Nomad's own services, until Nomad next restarts.
func filePrefix(mode string) string { return CheckPrefix + mode + "-" }

// IsAgentService reports whether an ID is that of a Nomad agent's service, from Nomad itself or from our file.
// mode is "server" or "client".
func IsAgentService(id, mode string) bool {
	return strings.HasPrefix(id, agentPrefix(mode)) || strings.HasPrefix(id, filePrefix(mode))
}

// AgentServicePrefixes returns every prefix that the ID of a Nomad agent's service can have.
func AgentServicePrefixes() []string {
	return []string{agentPrefix("server"), agentPrefix("client"), filePrefix("server"), filePrefix("client")}
}

// AgentAndOwnServices returns the local services of Nomad's agents and of healthcert, by ID.
func (c *Client) AgentAndOwnServices(ctx context.Context) (map[string]Service, error) {
	return c.LocalServices(ctx, agentPrefix("server"), agentPrefix("client"), CheckPrefix)
}

// LocalRegistry returns AgentAndOwnServices together with healthcert's local checks.
func (c *Client) LocalRegistry(ctx context.Context) (local Registry, err error) {
	local.Services, err = c.AgentAndOwnServices(ctx)
	if err != nil {
		return local, err
	}
	local.Checks, err = c.LocalChecks(ctx, CheckPrefix)
	return local, err
}
