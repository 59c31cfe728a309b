package checker

import (
	"encoding/json"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
)

// A DefinedService is a service in our Consul file.
type DefinedService struct {
	ID, Name string
	Endpoint network.HostPort
}

// DefinedServices returns the services in our Consul file, and the token that registers them.
func DefinedServices(text []byte) (services []DefinedService, token string, err error) {
	var file servicesFile
	err = json.Unmarshal(text, &file)
	for _, s := range file.Services {
		services, token = append(services, DefinedService{s.ID, s.Name, s.endpoint()}), s.Token
	}
	return services, token, err
}

// StandIn turns our Consul file into one that needs none of our programs: the same services, each with
// a TCP check alone. addressFor says where this machine reaches a service's registered address.
func StandIn(text []byte, addressFor func(network.HostPort) network.HostPort) ([]byte, error) {
	var file servicesFile
	if err := json.Unmarshal(text, &file); err != nil {
		return nil, err
	}
	for i, s := range file.Services {
		// The check that this replaces has the service's own ID, so Consul's list shows which file it has loaded.
		file.Services[i].Checks = []checkDefinition{{
			ID: s.ID + "-port", Name: "Nomad port", TCP: addressFor(s.endpoint()).String(),
			Interval: "1s", Timeout: "5s", Status: consul.Passing,
		}}
	}
	return file.encode()
}

func (s serviceDefinition) endpoint() network.HostPort {
	return network.HostPort{Host: s.Address, Port: s.Port}
}
