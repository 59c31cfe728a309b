package nomadconf

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/hashicorp/go-sockaddr/template"

	"github.com/healthcert/healthcert/internal/network"
)

// Nomad's default ports.
const (
	DefaultHTTPPort = 4646
	DefaultRPCPort  = 4647
	DefaultSerfPort = 4648
)

// listenerAddresses holds the addresses of one of the agent's listeners.
type listenerAddresses struct {
	bindHosts []string
	// local is where this machine reaches the listener. advertised is what the agent tells others.
	local, advertised network.HostPort
}

// readAddresses fills in the addresses of an agent whose modes are known. With an error it
// still fills in those that it could read, because "healthcert down" goes on after an error.
func (s settings) readAddresses(a *Agent) error {
	own, _ := network.HostAddresses() // without them, every advertised address stays in MayRegisterAt
	http, httpErr := s.listener("http", DefaultHTTPPort)
	if len(http.bindHosts) > 0 {
		a.BindHost = outermost(http.bindHosts)
	}
	a.Local.HTTP, a.Advertised.HTTP = http.local, http.advertised
	a.MayRegisterAt = http.mayRegisterAt(own)
	if !a.Server {
		return httpErr
	}
	rpc, rpcErr := s.listener("rpc", DefaultRPCPort)
	serf, serfErr := s.listener("serf", DefaultSerfPort)
	a.Local.RPC, a.Advertised.RPC = rpc.local, rpc.advertised
	a.Local.Serf, a.Advertised.Serf = serf.local, serf.advertised
	a.MayRegisterAt = slices.Concat(a.MayRegisterAt, rpc.mayRegisterAt(own), serf.mayRegisterAt(own))
	return cmp.Or(httpErr, rpcErr, serfErr)
}

// listener returns the addresses of the listener "http", "rpc" or "serf".
func (s settings) listener(name key, defaultPort int) (l listenerAddresses, err error) {
	if l.bindHosts, err = s.bindHosts(name); err != nil {
		return l, err
	}
	port := defaultPort
	if v := s["ports."+name]; v.text != "" {
		if port, err = network.ParsePort(v.text); err != nil {
			return l, v.errorf("ports.%s: %w", name, err)
		}
	}
	l.local = network.HostPort{Host: localHost(l.bindHosts, port), Port: port}
	// Only the HTTP listener may have several addresses; Nomad advertises the first.
	l.advertised, err = advertisedAddress(s["advertise."+name], l.bindHosts[0], port)
	return l, err
}

// mayRegisterAt returns the addresses that the listener's service can have. Under a wildcard bind, it leaves out an
// advertised address that is among this machine's own: DHCP may give that to a neighbour, and a clone has another.
func (l listenerAddresses) mayRegisterAt(own []string) []network.HostPort {
	advertised := l.advertised
	if ip := net.ParseIP(advertised.Host); ip != nil {
		advertised.Host = ip.String() // so that another spelling is no change
	}
	isWildcard := func(host string) bool { return parseIP(host).IsUnspecified() }
	if !slices.ContainsFunc(l.bindHosts, isWildcard) {
		return []network.HostPort{advertised}
	}
	everyAddress := network.HostPort{Port: l.local.Port}
	isAdvertised := func(host string) bool { return advertised.Equal(network.HostPort{Host: host, Port: l.local.Port}) }
	if slices.ContainsFunc(own, isAdvertised) {
		return []network.HostPort{everyAddress}
	}
	return []network.HostPort{advertised, everyAddress}
}

// withoutBrackets turns "[::1]" into "::1".
func withoutBrackets(host string) string { return strings.Trim(host, "[]") }

// parseIP returns nil for a host name.
func parseIP(host string) net.IP { return net.ParseIP(withoutBrackets(host)) }

// bindHosts returns the addresses to which a listener is bound.
func (s settings) bindHosts(listener key) ([]string, error) {
	bind := s["addresses."+listener]
	if bind.text == "" {
		bind = s["bind_addr"]
	}
	if bind.text == "" {
		bind.text = "0.0.0.0"
	}
	return evalAddress(bind)
}

// outermost returns the first host that other machines can reach, or else the first host.
func outermost(hosts []string) string {
	for _, host := range hosts {
		if !parseIP(host).IsLoopback() {
			return withoutBrackets(host)
		}
	}
	return withoutBrackets(hosts[0])
}

// evalAddress returns the hosts in an address setting, which may be a go-sockaddr template.
func evalAddress(v setting) ([]string, error) {
	out, err := template.Parse(v.text)
	if err != nil {
		return nil, v.errorf("the address template %q fails: %w", v.text, err)
	}
	hosts := strings.Fields(out)
	if len(hosts) == 0 {
		return nil, v.errorf("the address template %q gives no address on this machine; "+
			"run bootstrap once the network is up", v.text)
	}
	return hosts, nil
}

// localHost chooses the host at which this machine reaches a listener. It prefers
// loopback, which also reaches a listener that is bound to every interface.
func localHost(hosts []string, port int) string {
	for _, host := range hosts {
		ip := parseIP(host)
		if ip.IsUnspecified() {
			return hostForEveryInterface(ip, port)
		}
		if ip.IsLoopback() {
			return ip.String()
		}
	}
	return withoutBrackets(hosts[0])
}

// hostForEveryInterface returns the loopback address if it can. On a machine that has no 127.0.0.1,
// Nomad may listen on IPv4 alone: always for 0.0.0.0, and for HTTP even if it is bound to "::".
// The machine's own IPv4 address reaches it then.
func hostForEveryInterface(bind net.IP, port int) string {
	loopback := network.Loopback()
	if loopback != "::1" {
		return loopback
	}
	listens := func(host string) bool {
		conn, err := net.DialTimeout("tcp", network.HostPort{Host: host, Port: port}.String(), time.Second)
		return err == nil && conn.Close() == nil
	}
	const firstIPv4 = `{{ GetAllInterfaces | include "type" "IPv4" | include "flags" "up" | limit 1` +
		` | join "address" " " }}`
	ownIPv4, _ := template.Parse(firstIPv4)
	if ownIPv4 == "" || listens(loopback) {
		return loopback
	}
	if bind.To4() != nil || listens(ownIPv4) {
		return ownIPv4
	}
	return loopback
}

// advertisedAddress chooses as Nomad does: the advertise setting, or else the bind address
// if it is a specific one, or else the machine's first private address.
func advertisedAddress(v setting, bind string, port int) (network.HostPort, error) {
	if v.text != "" {
		return parseAdvertised(v, port)
	}
	ips, err := net.LookupIP(withoutBrackets(bind))
	if err != nil {
		return network.HostPort{}, fmt.Errorf("Nomad's bind address %q: %w", bind, err)
	}
	if i := slices.IndexFunc(ips, func(ip net.IP) bool { return !ip.IsUnspecified() }); i >= 0 {
		return network.HostPort{Host: ips[i].String(), Port: port}, nil
	}
	hosts, err := evalAddress(setting{text: "{{ GetPrivateIP }}"})
	if err != nil {
		return network.HostPort{}, fmt.Errorf(
			"Nomad binds every interface and has no advertise block, so it needs a private address: %w", err)
	}
	return network.HostPort{Host: hosts[0], Port: port}, nil
}

// parseAdvertised reads an advertise setting, whose port is optional.
func parseAdvertised(v setting, defaultPort int) (network.HostPort, error) {
	hosts, err := evalAddress(v)
	if err != nil {
		return network.HostPort{}, err
	}
	_, _, splitErr := net.SplitHostPort(hosts[0])
	hasPort := splitErr == nil
	if !hasPort {
		return network.HostPort{Host: withoutBrackets(hosts[0]), Port: defaultPort}, nil
	}
	address, err := network.ParseHostPort(hosts[0])
	if err != nil {
		return network.HostPort{}, v.errorf("advertise address: %w", err)
	}
	return address, nil
}
