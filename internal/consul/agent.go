package consul

import (
	"context"
	"slices"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/healthcert/healthcert/internal/network"
)

// The states of a check.
const (
	Passing  = api.HealthPassing
	Warning  = api.HealthWarning
	Critical = api.HealthCritical
)

// A Service is one registration.
type Service = api.AgentService

// AddressOf returns the address at which a service is registered.
func AddressOf(s Service) network.HostPort { return network.HostPort{Host: s.Address, Port: s.Port} }

// A CheckDefinition is a check to register.
type CheckDefinition = api.AgentCheckRegistration

// A ServiceDefinition is a service to register.
type ServiceDefinition = api.AgentServiceRegistration

// A ServiceCheck is a check within a ServiceDefinition.
type ServiceCheck = api.AgentServiceCheck

// A Check is a check's state, at the local agent or in the catalog.
type Check struct{ CheckID, ServiceID, Status, Output, Notes, Node string }

func query(ctx context.Context) *api.QueryOptions { return new(api.QueryOptions).WithContext(ctx) }

// LocalServices returns the agent's own services whose IDs start with one of the
// prefixes, by ID. ACLs hide services without an error.
func (c *Client) LocalServices(ctx context.Context, prefixes ...string) (map[string]Service, error) {
	all, err := c.api.Agent().ServicesWithFilterOpts(prefixFilter("ID", prefixes), query(ctx))
	services := map[string]Service{}
	for id, service := range all {
		if service != nil && hasPrefix(id, prefixes) {
			services[id] = *service
		}
	}
	return services, err
}

// LocalChecks is LocalServices for checks.
func (c *Client) LocalChecks(ctx context.Context, prefixes ...string) (map[string]Check, error) {
	all, err := c.api.Agent().ChecksWithFilterOpts(prefixFilter("CheckID", prefixes), query(ctx))
	checks := map[string]Check{}
	for id, check := range all {
		if check != nil && hasPrefix(id, prefixes) {
			checks[id] = Check{check.CheckID, check.ServiceID, check.Status, check.Output, check.Notes, check.Node}
		}
	}
	return checks, err
}

// prefixFilter returns a filter that makes Consul choose by prefix, since a busy node has hundreds of services.
// An old Consul ignores filters, so callers apply hasPrefix to the answer too.
// A prefix may hold nothing that has a meaning in a regular expression.
func prefixFilter(field string, prefixes []string) string {
	return field + ` matches "^(` + strings.Join(prefixes, "|") + `)"`
}

func hasPrefix(id string, prefixes []string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(id, prefix) })
}

// Register adds a check, or replaces it. It starts with its status, but no output.
func (c *Client) Register(ctx context.Context, check *CheckDefinition) error {
	return c.api.Agent().CheckRegisterOpts(check, query(ctx))
}

// Update sets a TTL check's status and output, and restarts its clock.
func (c *Client) Update(ctx context.Context, checkID, status, output string) error {
	return c.api.Agent().UpdateTTLOpts(checkID, output, status, query(ctx))
}

// Deregister removes a check.
func (c *Client) Deregister(ctx context.Context, checkID string) error {
	return c.api.Agent().CheckDeregisterOpts(checkID, query(ctx))
}

// RegisterService adds a service, or replaces it.
func (c *Client) RegisterService(ctx context.Context, service *ServiceDefinition) error {
	return c.api.Agent().ServiceRegisterOpts(service, api.ServiceRegisterOpts{}.WithContext(ctx))
}

// DeregisterService removes a service, with its checks.
func (c *Client) DeregisterService(ctx context.Context, serviceID string) error {
	return c.api.Agent().ServiceDeregisterOpts(serviceID, query(ctx))
}

// Reload makes the agent read its config files again. The token needs write on the agent.
func (c *Client) Reload() error { return c.api.Agent().Reload() }
