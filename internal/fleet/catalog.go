package fleet

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
)

const (
	// requestTimeout is long, because one answer can hold every node.
	requestTimeout = 20 * time.Second
	requestsAtOnce = 4
	// readPolicy lets a token see the whole fleet.
	readPolicy = `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`
)

// A catalog is what Consul has of Nomad's agents and our heartbeats.
type catalog struct {
	nodes map[string]registrations
	// partial is true if ACLs have hidden some of it, and doubt says why they may have.
	partial bool
	doubt   string
}

// usualNames returns the services that are read whole. Operators who register agents by hand choose IDs of their own.
func usualNames() []string {
	return []string{consul.HeartbeatService, nomadconf.DefaultServerService, nomadconf.DefaultClientService}
}

// read reads the catalog with one token, whose file may be a pipe.
func read(ctx context.Context, o consul.Options) (catalog, error) {
	token, err := o.CurrentToken()
	if err != nil {
		return catalog{}, err
	}
	o.Token, o.TokenFile = token, ""
	client, err := consul.New(o)
	if err != nil {
		return catalog{}, err
	}
	defer client.Close()
	client.SetTimeout(requestTimeout)
	found, err := readCatalog(ctx, client)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // the URL only makes the message longer
	}
	if o.Datacenter == "" { // Explain would take a datacenter that does not exist for one with no leader
		err = client.Explain(ctx, err)
	}
	if consul.IsSlow(err) && !errors.Is(err, consul.ErrNoLeader) {
		return found, errors.New("it does not answer in time")
	}
	return found, err
}

// readCatalog makes one request for each service name that agents may have.
func readCatalog(ctx context.Context, client *consul.Client) (catalog, error) {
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
			lists[i], err = listAgents(requestCtx, client, name)
			return err
		})
	}
	if err := requests.Wait(); err != nil {
		return catalog{}, err
	}
	found := catalog{nodes: map[string]registrations{}}
	found.partial, found.doubt = tokenSeesTooLittle(ctx, client)
	for _, list := range lists {
		found.partial = found.partial || list.Partial
		for _, instance := range list.Instances {
			found.add(instance)
		}
	}
	return found, nil
}

// listAgents returns the agents and heartbeats among the instances of a service.
func listAgents(ctx context.Context, client *consul.Client, name string) (consul.List, error) {
	if slices.Contains(usualNames(), name) {
		return client.List(ctx, name)
	}
	list, err := client.List(ctx, name, consul.AgentServicePrefixes()...)
	// Consul registers a service under any name, but cannot be asked for one that does not fit in
	// a URL's path, such as "a//b". No agent has such a name, since nothing could find it either.
	badPath := []int{
		http.StatusMovedPermanently, http.StatusTemporaryRedirect, http.StatusBadRequest, http.StatusNotFound,
		http.StatusRequestURITooLong, http.StatusRequestHeaderFieldsTooLarge,
	}
	if slices.Contains(badPath, consul.StatusOf(err)) {
		return consul.List{}, nil
	}
	return list, err
}

func (c catalog) add(i consul.Instance) {
	registered := c.nodes[i.Node]
	switch {
	case strings.HasPrefix(i.Service.ID, consul.HeartbeatID("")):
		registered.heartbeats = append(registered.heartbeats, heartbeatService{i, heartbeat.ParseReport(i.Service.Meta)})
	case i.Service.Service == consul.HeartbeatService || strings.HasPrefix(i.Service.ID, consul.JobPrefix):
		return // set-up's trial of a token, or a job that has taken one of the names
	default:
		registered.services = append(registered.services, i)
	}
	c.nodes[i.Node] = registered
}

// tokenSeesTooLittle asks Consul about the token, since Consul leaves out without an error what a token may not read.
// Only a rule for the empty prefix covers the empty name, so that name stands for all.
func tokenSeesTooLittle(ctx context.Context, client *consul.Client) (isCertain bool, doubt string) {
	mayRead := func(resource, name string) consul.Permission {
		return consul.Permission{Resource: resource, Segment: name, Access: "read"}
	}
	needed := []consul.Permission{mayRead("node", "")}
	for _, name := range usualNames() {
		needed = append(needed, mayRead("service", name))
	}
	allowed, err := client.Allows(ctx, needed...)
	switch {
	case consul.StatusOf(err) == http.StatusUnauthorized: // ACLs are off
		return false, ""
	case err != nil:
		return false, fmt.Sprint("Consul does not say whether the token may read every node, so some may be missing: ", err)
	case !allowed:
		return true, ""
	}
	readsEveryService, err := client.Allows(ctx, mayRead("service", ""))
	if err == nil && !readsEveryService {
		return false, "the token may not read every service, so agents under other service names may be missing"
	}
	return false, ""
}
