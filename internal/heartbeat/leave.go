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
	output := probe.Resultf(probe.Unknown, HasStopped).String()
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

// Detach removes from Consul everything that a node's heartbeat has put there. The heartbeat must have stopped.
func Detach(ctx context.Context, client *consul.Client, node string) error {
	local, err := client.LocalRegistry(ctx)
	errs := []error{err}
	removedServices := map[string]bool{}
	for id, service := range local.Services {
		isHeartbeatService := id == consul.HeartbeatID(node) && consul.Owns(node, local.Checks[id])
		if isHeartbeatService || isDead(service, local.Checks[consul.TCPCheck.ID(id)], node) {
			removedServices[id] = true
			errs = append(errs, client.DeregisterService(ctx, id))
		}
	}
	for _, id := range consul.ChecksOf(node, local) {
		if !removedServices[local.Checks[id].ServiceID] { // a service takes its checks with it
			errs = append(errs, client.Deregister(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// isDead reports whether one of Nomad's services fails the node's TCP check, and refuses a connection from here too.
// Consul would drop such a service within a minute. If only its check were removed, it would be back in DNS for good.
func isDead(s consul.Service, tcp consul.Check, node string) bool {
	address := consul.DialledBy(tcp)
	failsCheck := consul.Owns(node, tcp) && tcp.Status == consul.Critical && address != ""
	return failsCheck && strings.HasPrefix(s.ID, consul.NomadPrefix) && !accepts(address)
}
