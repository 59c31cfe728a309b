package heartbeat

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// dialTimeout is for addresses of this very machine, which answer at once or never.
const dialTimeout = 500 * time.Millisecond

// An agentService is one of the agent's services, with the ways to reach its port.
type agentService struct {
	consul.Service
	listener nomad.Listener
	// registered is the address in Consul. bound is where our config says that the
	// agent listens, for a node that cannot reach the first, as behind NAT. It may be "".
	registered, bound string
	// rivals are the registered addresses of the other services with this listener. They
	// are another agent's, or this one's from before it was killed and given a new address.
	rivals []network.HostPort
}

// configured returns where our config says that a listener is, or the zero value.
func (o Options) configured(listener nomad.Listener) network.HostPort {
	http, _ := network.ParseHostPort(o.Checker.Fallback)
	return map[nomad.Listener]network.HostPort{nomad.HTTP: http, nomad.RPC: o.RPC, nomad.Serf: o.Serf}[listener]
}

// agentServices picks the agent's services of one mode from all that Consul has.
//
// Those at the configured port are the agent's. If none of them is alive, our config may be out of
// date, and Nomad's live registration counts: every service that no other heartbeat looks after.
func (o Options) agentServices(mode nomad.Mode, all map[string]consul.Service, checks map[string]consul.Check) (own []agentService) {
	byListener := map[nomad.Listener][]consul.Service{}
	for id, s := range all {
		if IsAgentService(id, mode) {
			byListener[listenerOf(s)] = append(byListener[listenerOf(s)], s)
		}
	}
	for listener, services := range byListener {
		port := o.configured(listener).Port
		configIsCurrent := slices.ContainsFunc(services, func(s consul.Service) bool {
			return s.Port == port && checks[TCPCheck.ID(s.ID)].Status != consul.Critical
		})
		for _, s := range services {
			verdict, attached := checks[VerdictCheck.ID(s.ID)]
			if s.Port == port || !configIsCurrent && (!attached || Owns(o.Node, verdict)) {
				own = append(own, o.withAddresses(s, services))
			}
		}
	}
	slices.SortFunc(own, func(a, b agentService) int { return strings.Compare(a.ID, b.ID) })
	return own
}

func (o Options) withAddresses(s consul.Service, sameListener []consul.Service) agentService {
	listener := listenerOf(s)
	bound := o.configured(listener)
	bound.Host = cmp.Or(bound.Host, o.configured(nomad.HTTP).Host)
	// A service with no address has that of Consul's node, which is this machine.
	addressOf := func(s consul.Service) network.HostPort {
		return network.HostPort{Host: cmp.Or(s.Address, bound.Host, "127.0.0.1"), Port: s.Port}
	}
	service := agentService{Service: s, listener: listener, registered: addressOf(s).String()}
	for _, other := range sameListener {
		if addressOf(other) != addressOf(s) {
			service.rivals = append(service.rivals, addressOf(other))
		}
	}
	// NAT can map the port too, but among several services only the port says which is which.
	if bound.Port == 0 || len(service.rivals) > 0 {
		bound.Port = s.Port
	}
	if bound.Host != "" && bound.String() != service.registered {
		service.bound = bound.String()
	}
	return service
}

// addresses returns every address at which the service's port may be.
func (s agentService) addresses() []string {
	return slices.DeleteFunc([]string{s.registered, s.bound}, func(address string) bool { return address == "" })
}

// reachableAt returns the address at which the service's port accepts connections, or "".
func (s agentService) reachableAt() string {
	if accepts(s.registered) {
		return s.registered
	}
	// If the same port answers under a rival's address, the agent has moved, and this is a leftover.
	moved := func(rival network.HostPort) bool { return rival.Port == s.Port && accepts(rival.String()) }
	if s.bound != "" && !slices.ContainsFunc(s.rivals, moved) && accepts(s.bound) {
		return s.bound
	}
	return ""
}

func accepts(address string) bool {
	conn, err := net.DialTimeout("tcp", address, dialTimeout)
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
