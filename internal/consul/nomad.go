package consul

import (
	"context"
	"strings"

	"github.com/healthcert/healthcert/internal/nomad"
)

// This file recognises the services that Nomad registers in Consul.

// NomadPrefix starts the ID of every service that Nomad registers.
const NomadPrefix = "_nomad-"

// JobPrefix starts the IDs of the services of Nomad's jobs, which have the same metadata as the agent's.
const JobPrefix = NomadPrefix + "task-"

// AgentPrefix starts the IDs of the services that a Nomad agent registers for itself.
func AgentPrefix(mode nomad.Mode) string { return NomadPrefix + string(mode) + "-" }

// filePrefix starts the IDs of the services that healthcert defines in a Consul config file.
// After a change of checker they replace Nomad's own services, until Nomad next restarts.
func filePrefix(mode nomad.Mode) string { return CheckPrefix + string(mode) + "-" }

// IsAgentService reports whether an ID is that of a Nomad agent's service, from Nomad itself or from our file.
func IsAgentService(id string, mode nomad.Mode) bool {
	return strings.HasPrefix(id, AgentPrefix(mode)) || strings.HasPrefix(id, filePrefix(mode))
}

// AgentServicePrefixes returns every prefix that the ID of a Nomad agent's service can have.
func AgentServicePrefixes() []string {
	return []string{
		AgentPrefix(nomad.Server), AgentPrefix(nomad.Client),
		filePrefix(nomad.Server), filePrefix(nomad.Client),
	}
}

// ListenerOf returns the listener of a Nomad agent's service. Only the first tag counts,
// since Nomad puts the operator's own tags after it.
func ListenerOf(s Service) nomad.Listener {
	if len(s.Tags) > 0 && (s.Tags[0] == string(nomad.RPC) || s.Tags[0] == string(nomad.Serf)) {
		return nomad.Listener(s.Tags[0])
	}
	return nomad.HTTP
}

// AgentAndOwnServices returns the local services of Nomad's agents and of healthcert, by ID.
func (c *Client) AgentAndOwnServices(ctx context.Context) (map[string]Service, error) {
	return c.LocalServices(ctx, AgentPrefix(nomad.Server), AgentPrefix(nomad.Client), CheckPrefix)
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
