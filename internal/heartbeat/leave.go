package heartbeat

import (
	"context"
	"errors"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe"
)

// Clear sets the heartbeat's verdicts to passing and its own service to warning,
// since nothing will correct them any more. The TCP checks go on catching a killed agent.
func Clear(ctx context.Context, o Options) error {
	client, err := consul.New(o.Consul)
	if err != nil {
		return err
	}
	defer client.Close()
	checks, err := client.LocalChecks(ctx, consul.CheckPrefix)
	if err != nil {
		return err
	}
	output := probe.Resultf(probe.Unknown, "the heartbeat has stopped").String()
	var verdicts, others []write
	for id, check := range checks {
		switch {
		case id == VerdictCheck.ID(check.ServiceID) && Owns(o.Node, check):
			verdicts = append(verdicts, update{id, consul.Passing, output})
		case id == ServiceID(o.Node):
			others = append(others, update{id, consul.Warning, output})
		case isTrialOf(o.Node, check):
			others = append(others, removal{id})
		}
	}
	return sendAll(ctx, client, append(verdicts, others...), func(write, error) {})
}

// Local returns the services of Nomad's agents and of healthcert at the Consul agent, and healthcert's checks.
func Local(ctx context.Context, client *consul.Client) (local consul.Registry, err error) {
	if local.Services, err = AgentAndOwnServices(ctx, client); err != nil {
		return local, err
	}
	local.Checks, err = client.LocalChecks(ctx, consul.CheckPrefix)
	return local, err
}

// ChecksOf returns the IDs of the checks that a node's heartbeat has registered. A TTLCheck names no
// owner. It counts for every node, since one that is left behind takes a healthy agent out of DNS.
func ChecksOf(node string, local consul.Registry) (ids []string) {
	for id, check := range local.Checks {
		if Owns(node, check) || id == TTLCheck.ID(check.ServiceID) {
			ids = append(ids, id)
		}
	}
	return ids
}

// Detach takes out of Consul all that a node's heartbeat has put there. The heartbeat must have stopped.
func Detach(ctx context.Context, client *consul.Client, node string) error {
	local, err := Local(ctx, client)
	errs, dropped := []error{err}, map[string]bool{}
	for id := range local.Services {
		isOwn := id == ServiceID(node) && Owns(node, local.Checks[id])
		if dropped[id] = isOwn || isDead(local.Services[id], local.Checks[TCPCheck.ID(id)], node); dropped[id] {
			errs = append(errs, client.DeregisterService(ctx, id))
		}
	}
	for _, id := range ChecksOf(node, local) {
		if !dropped[local.Checks[id].ServiceID] { // a service takes its checks with it
			errs = append(errs, client.Deregister(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// isDead reports whether a service of Nomad's fails the node's TCP check, and fails it from here too.
// Consul would drop that service within a minute. Without the check, it would be back in DNS for good.
func isDead(s consul.Service, tcp consul.Check, node string) bool {
	fails := Owns(node, tcp) && tcp.Status == consul.Critical && dialledBy(tcp) != ""
	return fails && strings.HasPrefix(s.ID, NomadPrefix) && !accepts(dialledBy(tcp))
}
