package consul

import (
	"context"
	"slices"

	"github.com/hashicorp/consul/api"
)

// A Registry is one node's services and checks, by ID.
type Registry struct {
	Services map[string]Service
	Checks   map[string]Check
}

// Catalog returns what the catalog has for a node. ACLs hide entries without an error.
func (c *Client) Catalog(ctx context.Context, node string) (Registry, error) {
	r := Registry{map[string]Service{}, map[string]Check{}}
	// The route /v1/catalog/node would hide each service whose ID is not a name that the token may read.
	found, _, err := c.api.Catalog().NodeServiceList(node, query(ctx))
	if err != nil || found == nil {
		return r, err
	}
	for _, s := range found.Services {
		if s != nil {
			r.Services[s.ID] = *s
		}
	}
	checks, _, err := c.api.Health().Node(node, query(ctx))
	for _, check := range checks {
		r.Checks[check.CheckID] = fromCatalog(check)
	}
	return r, err
}

func fromCatalog(check *api.HealthCheck) Check {
	return Check{check.CheckID, check.ServiceID, check.Status, check.Output, check.Notes, check.Node}
}

// AgentCheckID is the check that Consul's servers keep on each node. It fails while the node's Consul agent is down.
const AgentCheckID = "serfHealth"

// An Instance is a service in the catalog, with its own checks and its node's.
type Instance struct {
	Node    string
	Service Service
	Checks  []Check
}

// Instances returns the catalog's instances of a service, healthy or not. ACLs
// hide instances without an error.
func (c *Client) Instances(ctx context.Context, service string) ([]Instance, error) {
	list, err := c.List(ctx, service)
	return list.Instances, err
}

// A List is the instances of a service.
type List struct {
	Instances []Instance
	// Partial is true if Consul says that ACLs have hidden some. An old Consul never says so.
	Partial bool
}

// List returns a service's instances, healthy or not. With prefixes, it returns those whose IDs start with one.
func (c *Client) List(ctx context.Context, service string, prefixes ...string) (List, error) {
	options := query(ctx)
	if len(prefixes) > 0 {
		options.Filter = prefixFilter("Service.ID", prefixes)
	}
	entries, meta, err := c.api.Health().Service(service, "", false, options)
	if err != nil {
		return List{}, err
	}
	list := List{Partial: meta.ResultsFilteredByACLs}
	for _, entry := range entries {
		if entry == nil || entry.Node == nil || entry.Service == nil {
			continue
		}
		if len(prefixes) > 0 && !hasPrefix(entry.Service.ID, prefixes) {
			continue
		}
		instance := Instance{Node: entry.Node.Node, Service: *entry.Service}
		for _, check := range entry.Checks {
			instance.Checks = append(instance.Checks, fromCatalog(check))
		}
		list.Instances = append(list.Instances, instance)
	}
	return list, nil
}

// ServiceNames returns the names of the catalog's services that have a tag, and an instance whose
// ID starts with one of the prefixes. Consul before 1.14 ignores the prefixes, and so returns more.
func (c *Client) ServiceNames(ctx context.Context, tag string, prefixes ...string) (names []string, err error) {
	options := query(ctx)
	options.Filter = prefixFilter("ServiceID", prefixes)
	tagsByName, _, err := c.api.Catalog().Services(options)
	for name, tags := range tagsByName {
		if slices.Contains(tags, tag) {
			names = append(names, name)
		}
	}
	return names, err
}
