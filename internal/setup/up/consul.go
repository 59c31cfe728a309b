package up

import (
	"context"
	"errors"
	"fmt"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
)

// An attachment is what a node's heartbeat has put in Consul.
type attachment struct {
	node  string
	agent nomadconf.Agent
	// tokenFile is the heartbeat's, or "".
	tokenFile string
}

// accesses returns the ways to Consul: with the heartbeat's token, and since that may be lost, with Nomad's.
func (a attachment) accesses() []consul.Options {
	nomads := a.agent.Consul.Access.WithEnvironment()
	if a.tokenFile == "" {
		return []consul.Options{nomads}
	}
	heartbeats := nomads
	heartbeats.Token, heartbeats.TokenFile = "", a.tokenFile
	return []consul.Options{heartbeats, nomads}
}

// ownService returns the fail-safe heartbeat's own service. Its ID is empty if Consul shows none.
func (a attachment) ownService(ctx context.Context) consul.Service {
	client, err := consul.New(a.accesses()[0])
	if err != nil {
		return consul.Service{}
	}
	defer client.Close()
	services, _ := client.LocalServices(ctx, consul.CheckPrefix)
	return services[heartbeat.ServiceID(a.node)]
}

// detach takes it all out of Consul, and reports whether there was anything. The heartbeat must have stopped.
func (a attachment) detach(ctx context.Context) (found bool, err error) {
	var ports []int
	for _, s := range a.agent.Services() {
		ports = append(ports, s.Endpoint.Port)
	}
	for i, access := range a.accesses() {
		client, failure := consul.New(access)
		removed := 0
		if failure == nil {
			removed, failure = heartbeat.Detach(ctx, client, a.node, ports)
			client.Close()
		}
		// A token that may not read finds nothing, and Consul does not say so. So only a removal ends the search.
		if found = found || removed > 0; failure == nil && removed > 0 {
			return true, nil
		}
		if i == 0 || failure == nil {
			err = failure
		}
	}
	if err != nil {
		return found, fmt.Errorf("%w: %w", ErrStillAttached, err)
	}
	return found, nil
}

// ErrStillAttached means that Consul did not let go of the heartbeat's checks.
var ErrStillAttached = errors.New("our checks are still in Consul")
