package heartbeat

import (
	"cmp"
	"maps"
	"net"
	"slices"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// An Agent says where the heartbeat's agent is. One Consul agent can hold the services of several
// Nomad agents, and a gate can be aimed at the wrong one. These addresses tell the agents apart.
type Agent struct {
	// Local is where this host reaches each listener. Any may be missing.
	Local nomad.Endpoints
	// Advertised are the addresses under which the agent may register. One with no host is a wildcard
	// bind, and stands for every address that this host has. The list is empty if the flags do not say.
	Advertised []network.HostPort
	// HostAddresses are those that this host has now.
	HostAddresses []string
}

// An agentService is one of the services that a Nomad agent has registered for itself.
type agentService struct {
	consul.Service
	mode     nomad.Mode
	listener nomad.Listener
}

func (s agentService) sameKind(other agentService) bool {
	return s.mode == other.mode && s.listener == other.listener
}

func (s agentService) address() network.HostPort { return consul.AddressOf(s.Service) }

func (s agentService) hasOtherAddress(other agentService) bool {
	return !s.address().Equal(other.address())
}

// String returns the service's name in DNS, such as "http.nomad".
func (s agentService) String() string { return string(s.listener) + "." + s.Service.Service }

// ListenerOf returns the listener of an agent's service. Only the first tag counts,
// since Nomad puts the operator's own tags after it.
func ListenerOf(s consul.Service) nomad.Listener {
	if len(s.Tags) > 0 && (s.Tags[0] == string(nomad.RPC) || s.Tags[0] == string(nomad.Serf)) {
		return nomad.Listener(s.Tags[0])
	}
	return nomad.HTTP
}

// agentServices returns every agent's services of the given modes, in the order of their IDs.
func agentServices(all map[string]consul.Service, modes []nomad.Mode) (services []agentService) {
	for _, id := range slices.Sorted(maps.Keys(all)) {
		for _, mode := range modes {
			if consul.IsAgentService(id, string(mode)) {
				services = append(services, agentService{all[id], mode, ListenerOf(all[id])})
			}
		}
	}
	return services
}

// Advertises reports whether a service has one of the agent's advertised addresses.
func (a Agent) Advertises(s consul.Service) bool {
	isListed := slices.ContainsFunc(a.Advertised, consul.AddressOf(s).Equal)
	return isListed || (a.isOnThisHost(s.Address) && a.advertisesWildcard(s.Port))
}

// advertisesWildcard reports whether the agent may register a port under any of this host's addresses.
func (a Agent) advertisesWildcard(port int) bool {
	return slices.Contains(a.Advertised, network.HostPort{Port: port})
}

// ownServices picks this agent's services. wasOwn reports whether this node's checks have been on a service.
func (a Agent) ownServices(all []agentService, wasOwn func(agentService) bool) []agentService {
	if len(a.Advertised) > 0 {
		return filter(all, func(s agentService) bool { return a.Advertises(s.Service) })
	}
	// Without --advertise, as in a heartbeat.env that an earlier release stored, the flags say only where the agent
	// listens. That is enough if it singles out one address among the services of the same kind.
	hasLocalAddress := func(s agentService) bool { return s.address().Equal(a.Local.Of(s.listener)) }
	isListenedAt := func(s agentService) bool { return a.ListensAt(s.listener, s.address()) }
	return filter(all, func(s agentService) bool {
		alike := filter(all, s.sameKind)
		switch {
		case haveOneAddress(filter(alike, hasLocalAddress)):
			return hasLocalAddress(s)
		case haveOneAddress(filter(alike, isListenedAt)):
			return isListenedAt(s)
		}
		return wasOwn(s) // as behind NAT
	})
}

// haveOneAddress reports whether there are services, and all of them have the same address.
func haveOneAddress(services []agentService) bool {
	return len(services) > 0 && !slices.ContainsFunc(services, services[0].hasOtherAddress)
}

// ListensAt reports whether an address is on this host, and the listener is bound to it.
func (a Agent) ListensAt(listener nomad.Listener, at network.HostPort) bool {
	local := a.Local.Of(listener)
	isBound := network.SameHost(local.Host, at.Host) || a.bindsEveryAddress(listener)
	return a.isOnThisHost(at.Host) && isBound && (local.Port == at.Port || local.Port == 0)
}

// bindsEveryAddress reports a wildcard bind. Where the flags do not say, a listener on loopback may have one.
func (a Agent) bindsEveryAddress(listener nomad.Listener) bool {
	local := a.Local.Of(listener)
	if len(a.Advertised) == 0 {
		return local.Host == "" || isLocalhost(local.Host)
	}
	return a.advertisesWildcard(local.Port)
}

func (a Agent) isOnThisHost(host string) bool {
	return network.IsLoopback(host) ||
		slices.ContainsFunc(a.HostAddresses, func(own string) bool { return network.SameHost(own, host) })
}

// isLocalhost is true for localhost, 127.0.0.1 and ::1. A second agent may be bound to any other loopback address.
func isLocalhost(host string) bool {
	return host == "localhost" || host == "127.0.0.1" || net.ParseIP(host).Equal(net.IPv6loopback)
}

// bindAddress returns the address at which a service's listener should be, if one is known. A
// configured address that is neither this host's nor the service's may be another agent's, as on a cloned machine.
func (a Agent) bindAddress(s agentService) (at network.HostPort, known bool) {
	local := a.Local.Of(s.listener)
	isServiceAddress := local.Port != 0 && local.Equal(s.address())
	if a.isOnThisHost(local.Host) || isServiceAddress {
		return local, true
	}
	return s.address(), a.isOnThisHost(s.Address)
}

// maxOtherBinds bounds otherBinds, since a host can have thousands of addresses.
const maxOtherBinds = 16

// otherBinds returns where an agent would listen whose wildcard bind has since been narrowed to one address.
func (a Agent) otherBinds(bound network.HostPort) (addresses []network.HostPort) {
	for _, host := range a.HostAddresses {
		isUsable := net.ParseIP(host).IsGlobalUnicast() && len(addresses) < maxOtherBinds
		if isUsable && a.advertisesWildcard(bound.Port) {
			addresses = append(addresses, network.HostPort{Host: host, Port: bound.Port})
		}
	}
	return addresses
}

// isReachedAt reports whether an address, such as the one that the gate has asked, is this agent's HTTP listener.
func (a Agent) isReachedAt(address string, own []agentService) bool {
	at, err := network.ParseHostPort(address)
	if err != nil {
		return false
	}
	return slices.ContainsFunc(own, func(s agentService) bool {
		if s.listener != nomad.HTTP {
			return false
		}
		isBindPort := at.Port == cmp.Or(a.Local.HTTP.Port, s.Port)
		isBindHost := isLocalhost(at.Host) || a.ListensAt(nomad.HTTP, at)
		return at.Equal(s.address()) || (isBindPort && isBindHost)
	})
}

// dialAddresses returns where Consul might reach a service's listener, best first. seenAs is
// this host's address as a Consul on another host sees it, and "" for a Consul on this host.
func (a Agent) dialAddresses(s agentService, seenAs string) []string {
	registered := s.address()
	bound, isKnown := a.bindAddress(s)
	if seenAs != "" && a.bindsEveryAddress(s.listener) {
		bound.Host = seenAs
	}
	isConsulsOwnLoopback := seenAs != "" && network.IsLoopback(bound.Host)
	switch {
	case !isKnown || isConsulsOwnLoopback || bound.Equal(registered):
		return []string{registered.String()}
	case a.ListensAt(s.listener, registered):
		return []string{registered.String(), bound.String()}
	}
	// The registered address may be a forwarder, which accepts connections for a dead agent too.
	return []string{bound.String(), registered.String()}
}

// filter returns the wanted services in a new slice.
func filter(services []agentService, wanted func(agentService) bool) []agentService {
	return slices.DeleteFunc(slices.Clone(services), func(s agentService) bool { return !wanted(s) })
}
