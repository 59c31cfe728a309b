package render

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// A Discovery has a checker find the agents through their http services in Consul,
// so that a new node needs no new config.
type Discovery struct {
	// Service is the agents' service name; by default, the one in this node's Nomad config for the agents' mode.
	Service string
	// GatePort is where every gate listens, on the address of its agent's service.
	GatePort int
	// DNS is Consul's DNS listener, for HAProxy.
	DNS network.HostPort
	// API is how Prometheus reaches Consul. Its Token and Auth are never printed.
	API consul.Options
	// UseDNS has Prometheus ask its host's resolver, and not the API.
	UseDNS bool
}

// CanDiscover reports whether the checker's config can be rendered with a Discovery.
func (k Kind) CanDiscover() bool { return k == HAProxy || k == Prometheus }

func (in Input) discoveredService() string {
	if in.agentMode() == nomad.Client {
		return cmp.Or(in.Discovery.Service, in.Agent.Consul.ClientService)
	}
	return cmp.Or(in.Discovery.Service, in.Agent.Consul.ServerService)
}

// dnsLabel matches a service name that can be asked for in DNS.
var dnsLabel = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9_-]{0,61}$`)

// discoveredSRV returns the name of the SRV records of the agents' http services.
func (in Input) discoveredSRV() (string, error) {
	service := in.discoveredService()
	if !dnsLabel.MatchString(service) {
		return "", fmt.Errorf("the service %q cannot be looked up in DNS; list the gates with --gate", service)
	}
	return "_" + service + "._http.service.consul", nil
}

func (in Input) discoverySteps() []string {
	if in.Discovery == nil {
		return nil
	}
	return []string{fmt.Sprintf(
		"Let this host through the gate of each node: healthcert up --gate-listen 0.0.0.0:%d --allow %s=%s",
		in.Discovery.GatePort, in.Identity.Profile.Name.Role(), in.Config.Node)}
}
