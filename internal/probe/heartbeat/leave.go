package heartbeat

import (
	"context"
	"errors"
	"slices"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe"
)

// Clear sets a fail-safe heartbeat's verdicts to passing and its own service to warning,
// since nothing will correct them any more. The TCP checks go on catching a killed agent.
func Clear(ctx context.Context, o Options) error {
	client, err := consul.New(o.Consul)
	if err != nil {
		return err
	}
	defer client.Close()
	checks, err := client.LocalChecks(ctx, consul.CheckPrefix)
	errs, output := []error{err}, probe.Resultf(probe.Unknown, "the heartbeat has stopped").String()
	for id, check := range checks {
		if id == ServiceID(o.Node) {
			errs = append(errs, client.Update(ctx, id, consul.Warning, output))
		} else if id == VerdictCheck.ID(check.ServiceID) && Owns(o.Node, check) {
			errs = append(errs, client.Update(ctx, id, consul.Passing, output))
		}
	}
	return errors.Join(errs...)
}

// Detach takes out of Consul all that a node's heartbeat has put there, in either way of running. The
// heartbeat must have stopped. ports are the agent's, by which its services are known if a check has no owner.
// It returns how many checks and services it removed.
func Detach(ctx context.Context, client *consul.Client, node string, ports []int) (removed int, err error) {
	checks, err := client.LocalChecks(ctx, consul.CheckPrefix, TrialPrefix)
	if err != nil {
		return 0, err
	}
	services, err := AgentAndOwnServices(ctx, client)
	if err != nil {
		return 0, err
	}
	var errs []error
	count := func(err error) {
		if errs = append(errs, err); err == nil {
			removed++
		}
	}
	// If the ports are out of date, every TTL check counts: one that is left behind would run out.
	portsAreCurrent := false
	for id, s := range services {
		_, hasTTL := checks[TTLCheck.ID(id)]
		portsAreCurrent = portsAreCurrent || hasTTL && slices.Contains(ports, s.Port)
	}
	for id, check := range checks {
		ownTTL := id == TTLCheck.ID(check.ServiceID) && (!portsAreCurrent || slices.Contains(ports, services[check.ServiceID].Port))
		if ownTTL || id == TrialPrefix+check.ServiceID || Owns(node, check) && id != ServiceID(node) {
			count(client.Deregister(ctx, id))
		}
	}
	if _, exists := services[ServiceID(node)]; exists {
		count(client.DeregisterService(ctx, ServiceID(node)))
	}
	return removed, errors.Join(errs...)
}
