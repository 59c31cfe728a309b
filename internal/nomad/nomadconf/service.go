package nomadconf

import "slices"

// A Listener is one of an agent's ports, named by the tag that it has in Consul.
type Listener string

// The listeners.
const (
	HTTP Listener = "http"
	RPC  Listener = "rpc"
	Serf Listener = "serf"
)

// A Service is one registration that Nomad makes for itself in Consul.
type Service struct {
	Name     string
	Listener Listener
	Tags     []string
	Endpoint Endpoint
	// Query asks the health route about this service's half of the agent.
	Query string
}

// Services returns what the agent registers when auto_advertise is on.
func (a Agent) Services() []Service {
	var services []Service
	add := func(name string, l Listener, e Endpoint, query string) {
		services = append(services, Service{name, l, slices.Concat([]string{string(l)}, a.Consul.Tags), e, query})
	}
	if a.Server {
		add(a.Consul.ServerService, HTTP, a.Advertised.HTTP, "type=server")
		add(a.Consul.ServerService, RPC, a.Advertised.RPC, "type=server")
		add(a.Consul.ServerService, Serf, a.Advertised.Serf, "type=server")
	}
	if a.Client {
		add(a.Consul.ClientService, HTTP, a.Advertised.HTTP, "type=client")
	}
	return services
}
