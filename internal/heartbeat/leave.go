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
		case id == consul.VerdictCheck.ID(check.ServiceID) && consul.Owns(o.Node, check):
			verdicts = append(verdicts, update{id, consul.Passing, output})
		case id == consul.HeartbeatID(o.Node):
			others = append(others, update{id, consul.Warning, output})
		case consul.IsTrialOf(o.Node, check):
			others = append(others, removal{id})
		}
	}
	return sendAll(ctx, client, append(verdicts, others...), func(write, error) {})
}

// Detach takes out of Consul all that a node's heartbeat has put there. The heartbeat must have stopped.
func Detach(ctx context.Context, client *consul.Client, node string) error {
	local, err := client.LocalRegistry(ctx)
	errs, dropped := []error{err}, map[string]bool{}
	for id := range local.Services {
		isOwn := id == consul.HeartbeatID(node) && consul.Owns(node, local.Checks[id])
		if dropped[id] = isOwn || isDead(local.Services[id], local.Checks[consul.TCPCheck.ID(id)], node); dropped[id] {
			errs = append(errs, client.DeregisterService(ctx, id))
		}
	}
	for _, id := range consul.ChecksOf(node, local) {
		if !dropped[local.Checks[id].ServiceID] { // a service takes its checks with it
			errs = append(errs, client.Deregister(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// isDead reports whether a service of Nomad's fails the node's TCP check, and fails it from here too.
// Consul would drop that service within a minute. Without the check, it would be back in DNS for good.
func isDead(s consul.Service, tcp consul.Check, node string) bool {
	fails := consul.Owns(node, tcp) && tcp.Status == consul.Critical && consul.DialledBy(tcp) != ""
	return fails && strings.HasPrefix(s.ID, consul.NomadPrefix) && !accepts(consul.DialledBy(tcp))
}
