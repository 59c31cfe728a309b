package nomadconf

import (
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

// endpoint returns the local and the advertised address of a listener: "http", "rpc" or "serf".
func (s settings) endpoint(listener key, defaultPort int) (local, advertised network.HostPort, err error) {
	port := defaultPort
	if v := s["ports."+listener]; v.text != "" {
		if port, err = network.ParsePort(v.text); err != nil {
			return local, advertised, v.errorf("ports.%s: %w", listener, err)
		}
	}
	hosts, err := s.bindHosts(listener)
	if err != nil {
		return local, advertised, err
	}
	advertised, err = advertisedAddress(s["advertise."+listener], hosts[0], port)
	return network.HostPort{Host: localHost(hosts, port), Port: port}, advertised, err
}

// mayRegisterAt returns the addresses that a listener's service can have. Under a wildcard bind it leaves out an
// advertised address that this machine has, since DHCP may give that to a neighbour, and a clone will have another.
func (s settings) mayRegisterAt(listener key, local, advertised network.HostPort) []network.HostPort {
	if ip := net.ParseIP(advertised.Host); ip != nil {
		advertised.Host = ip.String() // so that another spelling is no change
	}
	hosts, _ := s.bindHosts(listener) // endpoint has reported any error
	isWildcard := func(host string) bool { return net.ParseIP(strings.Trim(host, "[]")).IsUnspecified() }
	if !slices.ContainsFunc(hosts, isWildcard) {
		return []network.HostPort{advertised}
	}
	everyAddress := network.HostPort{Port: local.Port}
	own, _ := network.HostAddresses() // with none, the advertised address stays in the list
	isAdvertised := func(host string) bool { return advertised.Equal(network.HostPort{Host: host, Port: local.Port}) }
	if slices.ContainsFunc(own, isAdvertised) {
		return []network.HostPort{everyAddress}
	}
	return []network.HostPort{advertised, everyAddress}
}

// bindHosts returns the addresses to which a listener is bound.
func (s settings) bindHosts(listener key) ([]string, error) {
	bind := s["addresses."+listener]
	if bind.text == "" {
		bind = s["bind_addr"]
	}
	if bind.text == "" {
		bind.text = "0.0.0.0"
	}
	// Only the HTTP listener may have several addresses; Nomad advertises the first.
	return evalAddress(bind)
}

// outermost prefers an address that other hosts can reach to loopback.
func outermost(hosts []string) string {
	i := slices.IndexFunc(hosts, func(host string) bool { return !net.ParseIP(strings.Trim(host, "[]")).IsLoopback() })
	return strings.Trim(hosts[max(i, 0)], "[]")
}

// evalAddress returns the hosts in an address setting, which may be a go-sockaddr template.
func evalAddress(v setting) ([]string, error) {
	out, err := template.Parse(v.text)
	if err != nil {
		return nil, v.errorf("the address template %q fails: %w", v.text, err)
	}
	hosts := strings.Fields(out)
	if len(hosts) == 0 {
		return nil, v.errorf("the address template %q gives no address on this machine; run bootstrap once the network is up", v.text)
	}
	return hosts, nil
}

// localHost chooses the host at which this machine reaches a listener. It prefers
// loopback, which also reaches a listener that is bound to every interface.
func localHost(hosts []string, port int) string {
	for _, host := range hosts {
		if ip := net.ParseIP(strings.Trim(host, "[]")); ip.IsUnspecified() {
			return hostForEveryInterface(ip, port)
		} else if ip.IsLoopback() {
			return ip.String()
		}
	}
	return strings.Trim(hosts[0], "[]")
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
	own, _ := template.Parse(`{{ GetAllInterfaces | include "type" "IPv4" | include "flags" "up" | limit 1 | join "address" " " }}`)
	if own != "" && !listens(loopback) && (bind.To4() != nil || listens(own)) {
		return own
	}
	return loopback
}

// advertisedAddress chooses as Nomad does: the advertise setting, or else the bind address
// if it is a specific one, or else the machine's first private address.
func advertisedAddress(v setting, bind string, port int) (network.HostPort, error) {
	if v.text != "" {
		hosts, err := evalAddress(v)
		if err != nil {
			return network.HostPort{}, err
		}
		e := network.HostPort{Host: strings.Trim(hosts[0], "[]"), Port: port}
		if _, _, splitErr := net.SplitHostPort(hosts[0]); splitErr == nil {
			e, err = network.ParseHostPort(hosts[0])
		}
		if err != nil {
			return network.HostPort{}, v.errorf("advertise address: %w", err)
		}
		return e, nil
	}
	ips, err := net.LookupIP(strings.Trim(bind, "[]"))
	if err != nil {
		return network.HostPort{}, fmt.Errorf("Nomad's bind address %q: %w", bind, err)
	}
	if i := slices.IndexFunc(ips, func(ip net.IP) bool { return !ip.IsUnspecified() }); i >= 0 {
		return network.HostPort{Host: ips[i].String(), Port: port}, nil
	}
	hosts, err := evalAddress(setting{text: "{{ GetPrivateIP }}"})
	if err != nil {
		return network.HostPort{}, fmt.Errorf("Nomad binds every interface and has no advertise block, so it needs a private address: %w", err)
	}
	return network.HostPort{Host: hosts[0], Port: port}, nil
}
