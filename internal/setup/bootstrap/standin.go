package bootstrap

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// runsEarlierChecks reports whether Consul shows a check from before the stand-in. Those have their services' IDs.
func runsEarlierChecks(ctx context.Context, client *consul.Client, services []checker.DefinedService) bool {
	checks, _ := client.LocalChecks(ctx, consul.CheckPrefix)
	return slices.ContainsFunc(services, func(s checker.DefinedService) bool { return checks[s.ID].CheckID != "" })
}

// standInCanGo reports whether Consul shows a service of Nomad's own for each one in the stand-in. If Nomad
// was restarted with another service name or port, the services in its config count instead. Where neither
// Nomad nor Consul is running, as in an image, there is no gap to bridge.
func (h Handover) standInCanGo(ctx context.Context, client *consul.Client, standIns []checker.DefinedService) bool {
	all, err := client.LocalServices(ctx, heartbeat.AgentPrefix(nomad.Server), heartbeat.AgentPrefix(nomad.Client))
	if isUnreachable(err) && h.Agent.Name != "" {
		return probe.LookAtAgent(h.Agent.Local.HTTP.String(), time.Second) == probe.AgentRefuses
	}
	configured := h.Agent.Services()
	registered := !slices.ContainsFunc(standIns, func(s checker.DefinedService) bool { return lacks(all, s.Name, s.Endpoint.Port) }) ||
		len(configured) > 0 && !slices.ContainsFunc(configured, func(s nomadconf.Service) bool { return lacks(all, s.Name, s.Endpoint.Port) })
	return registered && !slices.ContainsFunc(standIns, func(s checker.DefinedService) bool { return isAloneInDNS(ctx, client, s, all) })
}

// isAloneInDNS reports whether a stand-in passes in the catalog while Nomad's own service on that port
// does not. That is so for some seconds after Nomad starts, since its own checks start as critical.
func isAloneInDNS(ctx context.Context, client *consul.Client, standIn checker.DefinedService, nomads map[string]consul.Service) bool {
	instances, err := client.Instances(ctx, standIn.Name)
	var standInPasses, nomadPasses bool
	for _, i := range instances {
		if i.Service.Port != standIn.Endpoint.Port || slices.ContainsFunc(i.Checks, func(c consul.Check) bool { return c.Status != consul.Passing }) {
			continue
		}
		standInPasses = standInPasses || i.Service.ID == standIn.ID && i.Service.Address == standIn.Endpoint.Host
		nomadPasses = nomadPasses || nomads[i.Service.ID].ID != "" && i.Service.Address == nomads[i.Service.ID].Address
	}
	return err != nil || standInPasses && !nomadPasses && !lacks(nomads, standIn.Name, standIn.Endpoint.Port)
}

// lacks reports whether none of the services has this name and port.
func lacks(services map[string]consul.Service, name string, port int) bool {
	return !slices.ContainsFunc(slices.Collect(maps.Values(services)), func(s consul.Service) bool { return s.Service == name && s.Port == port })
}
