package fleet

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
)

const (
	// requestTimeout is long, because one answer can hold every node.
	requestTimeout = time.Minute
	requestsAtOnce = 4
	// readPolicy lets a token see the whole fleet.
	readPolicy = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`
)

// A catalog is what Consul has of Nomad's agents and our heartbeats.
type catalog struct {
	nodes map[string]registrations
	// partial is true if ACLs may have hidden some of it.
	partial bool
}

// usualNames returns the services that are read whole. Operators who register agents by hand choose IDs of their own.
func usualNames() []string {
	return []string{consul.HeartbeatService, nomadconf.DefaultServerService, nomadconf.DefaultClientService}
}

// readCatalog makes one request for each service name that agents may have.
func readCatalog(ctx context.Context, client *consul.Client, log *slog.Logger) (catalog, error) {
	names, err := client.ServiceNames(ctx, string(nomad.HTTP), consul.AgentServicePrefixes()...)
	if err != nil {
		return catalog{}, err
	}
	names = slices.Compact(slices.Sorted(slices.Values(append(names, usualNames()...))))
	lists := make([]consul.List, len(names))
	requests, requestCtx := errgroup.WithContext(ctx)
	requests.SetLimit(requestsAtOnce)
	for i, name := range names {
		requests.Go(func() (err error) {
			if slices.Contains(usualNames(), name) {
				lists[i], err = client.List(requestCtx, name)
			} else {
				lists[i], err = client.List(requestCtx, name, consul.AgentServicePrefixes()...)
			}
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return catalog{}, err
	}
	found := catalog{nodes: map[string]registrations{}, partial: tokenSeesTooLittle(ctx, client, log)}
	for _, list := range lists {
		found.partial = found.partial || list.Partial
		for _, instance := range list.Instances {
			found.add(instance)
		}
	}
	return found, nil
}

func (c catalog) add(i consul.Instance) {
	registered := c.nodes[i.Node]
	switch {
	case strings.HasPrefix(i.Service.ID, consul.HeartbeatID("")):
		registered.heartbeats = append(registered.heartbeats, i)
	case i.Service.Service == consul.HeartbeatService || strings.HasPrefix(i.Service.ID, consul.JobPrefix):
		return // set-up's trial of a token, or a job that has taken one of the names
	default:
		registered.services = append(registered.services, i)
	}
	c.nodes[i.Node] = registered
}

// tokenSeesTooLittle asks Consul about the token, since Consul leaves out without an error what a token may not read.
// Only a rule for the empty prefix covers the empty name, so that name stands for all.
func tokenSeesTooLittle(ctx context.Context, client *consul.Client, log *slog.Logger) bool {
	read := func(resource, name string) consul.Permission {
		return consul.Permission{Resource: resource, Segment: name, Access: "read"}
	}
	needed := []consul.Permission{read("node", "")}
	for _, name := range usualNames() {
		needed = append(needed, read("service", name))
	}
	allowed, err := client.Allows(ctx, needed...)
	switch {
	case consul.StatusOf(err) == http.StatusUnauthorized: // ACLs are off
		return false
	case err != nil:
		log.Warn("Consul does not say whether the token may read every node, so some may be missing", "error", err)
		return false
	case !allowed:
		return true
	}
	readsEveryService, err := client.Allows(ctx, read("service", ""))
	if err == nil && !readsEveryService {
		log.Warn("the token may not read every service, so agents under other service names may be missing")
	}
	return false
}
