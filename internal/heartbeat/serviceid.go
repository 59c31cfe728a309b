package heartbeat

import (
	"context"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
)

// NomadPrefix starts the ID of every service that Nomad registers.
const NomadPrefix = "_nomad-"

// JobPrefix starts the IDs of the services of Nomad's jobs, which have the same metadata as the agent's.
const JobPrefix = NomadPrefix + "task-"

// AgentPrefix starts the IDs of the services that a Nomad agent registers for itself.
func AgentPrefix(mode nomad.Mode) string { return NomadPrefix + string(mode) + "-" }

// filePrefix starts the IDs of the services that healthcert defines in a file of Consul's.
// After a change of checker they stand in for Nomad's own, until Nomad next restarts.
func filePrefix(mode nomad.Mode) string { return consul.CheckPrefix + string(mode) + "-" }

// IsAgentService reports whether an ID is that of an agent's service, from Nomad itself or from our file.
func IsAgentService(id string, mode nomad.Mode) bool {
	return strings.HasPrefix(id, AgentPrefix(mode)) || strings.HasPrefix(id, filePrefix(mode))
}

// AgentServicePrefixes returns what the ID of an agent's service starts with, whatever its name and mode.
func AgentServicePrefixes() []string {
	return []string{AgentPrefix(nomad.Server), AgentPrefix(nomad.Client), filePrefix(nomad.Server), filePrefix(nomad.Client)}
}

// AgentAndOwnServices returns the local services of Nomad's agents and of healthcert, by ID.
func AgentAndOwnServices(ctx context.Context, client *consul.Client) (map[string]consul.Service, error) {
	return client.LocalServices(ctx, AgentPrefix(nomad.Server), AgentPrefix(nomad.Client), consul.CheckPrefix)
}
