package nomadconf

import (
	"slices"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// A Service is one registration that Nomad makes for itself in Consul.
type Service struct {
	Name     string
	Listener nomad.Listener
	Tags     []string
	Endpoint network.HostPort
	Mode     nomad.Mode
}

// Services returns what the agent registers when auto_advertise is on.
func (a Agent) Services() []Service {
	var services []Service
	add := func(name string, l nomad.Listener, e network.HostPort, mode nomad.Mode) {
		services = append(services, Service{name, l, slices.Concat([]string{string(l)}, a.Consul.Tags), e, mode})
	}
	if a.Server {
		add(a.Consul.ServerService, nomad.HTTP, a.Advertised.HTTP, nomad.Server)
		add(a.Consul.ServerService, nomad.RPC, a.Advertised.RPC, nomad.Server)
		add(a.Consul.ServerService, nomad.Serf, a.Advertised.Serf, nomad.Server)
	}
	if a.Client {
		add(a.Consul.ClientService, nomad.HTTP, a.Advertised.HTTP, nomad.Client)
	}
	return services
}
