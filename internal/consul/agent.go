package consul

import (
	"context"
	"strings"

	"github.com/hashicorp/consul/api"
)

// CheckPrefix starts the ID of every check that healthcert defines.
const CheckPrefix = "healthcert-"

// A Service is one registration.
type Service = api.AgentService

// A CheckDefinition is a check to register.
type CheckDefinition = api.AgentCheckRegistration

// A Check is a check's state, at the local agent or in the catalog.
type Check struct{ CheckID, ServiceID, Status, Output string }

// An Instance is a service in the catalog, with its own checks and its node's.
type Instance struct {
	Service Service
	Checks  []Check
}

func query(ctx context.Context) *api.QueryOptions { return new(api.QueryOptions).WithContext(ctx) }

// LocalServices returns the agent's own services whose IDs start with prefix,
// by ID. ACLs hide services without an error.
func (c *Client) LocalServices(ctx context.Context, prefix string) (map[string]Service, error) {
	all, err := c.api.Agent().ServicesWithFilterOpts(`ID matches "^`+prefix+`"`, query(ctx))
	return withPrefix(all, prefix, func(s Service) Service { return s }), err
}

// LocalChecks is LocalServices for checks.
func (c *Client) LocalChecks(ctx context.Context, prefix string) (map[string]Check, error) {
	all, err := c.api.Agent().ChecksWithFilterOpts(`CheckID matches "^`+prefix+`"`, query(ctx))
	return withPrefix(all, prefix, func(c api.AgentCheck) Check { return Check{c.CheckID, c.ServiceID, c.Status, c.Output} }), err
}

// withPrefix filters again what Consul has filtered, since an old Consul ignores filters.
func withPrefix[From api.AgentService | api.AgentCheck, To Service | Check](byID map[string]*From, prefix string, convert func(From) To) map[string]To {
	found := map[string]To{}
	for id, value := range byID {
		if value != nil && strings.HasPrefix(id, prefix) {
			found[id] = convert(*value)
		}
	}
	return found
}

// Register adds a check, or replaces it. It starts with its status, but no output.
func (c *Client) Register(ctx context.Context, check *CheckDefinition) error {
	return c.api.Agent().CheckRegisterOpts(check, query(ctx))
}

// Update sets a TTL check's status and output, and restarts its clock.
func (c *Client) Update(ctx context.Context, checkID, status, output string) error {
	return c.api.Agent().UpdateTTLOpts(checkID, output, status, query(ctx))
}

// Instances returns the catalog's instances of a service, healthy or not. ACLs
// hide instances without an error.
func (c *Client) Instances(ctx context.Context, service string) (instances []Instance, err error) {
	entries, _, err := c.api.Health().Service(service, "", false, query(ctx))
	for _, entry := range entries {
		instance := Instance{Service: *entry.Service}
		for _, check := range entry.Checks {
			instance.Checks = append(instance.Checks, Check{check.CheckID, check.ServiceID, check.Status, check.Output})
		}
		instances = append(instances, instance)
	}
	return instances, err
}
