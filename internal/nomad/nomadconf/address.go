package nomadconf

import (
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/go-sockaddr/template"
)

// Nomad's default ports.
const (
	DefaultHTTPPort = 4646
	DefaultRPCPort  = 4647
	DefaultSerfPort = 4648
)

// An Endpoint is a host and a port.
type Endpoint struct {
	Host string
	Port int
}

// String returns HOST:PORT.
func (e Endpoint) String() string { return net.JoinHostPort(e.Host, strconv.Itoa(e.Port)) }

// ParseEndpoint reads HOST:PORT.
func ParseEndpoint(s string) (Endpoint, error) {
	host, port, err := net.SplitHostPort(s)
	if err != nil {
		return Endpoint{}, err
	}
	number, err := parsePort(port)
	return Endpoint{host, number}, err
}

func parsePort(s string) (int, error) {
	number, err := strconv.ParseUint(s, 10, 16)
	if err != nil || number == 0 {
		return 0, fmt.Errorf("%q is not a port from 1 to 65535", s)
	}
	return int(number), nil
}

// endpoint works out one listener: "http", "rpc" or "serf".
func (s settings) endpoint(listener key, defaultPort int) (local, advertised Endpoint, err error) {
	port := defaultPort
	if v := s["ports."+listener]; v.text != "" {
		if port, err = parsePort(v.text); err != nil {
			return local, advertised, v.errorf("ports.%s: %w", listener, err)
		}
	}
	bind := s["addresses."+listener]
	if bind.text == "" {
		bind = s["bind_addr"]
	}
	if bind.text == "" {
		bind.text = "0.0.0.0"
	}
	// Only the HTTP listener may have several addresses; Nomad advertises the first.
	hosts, err := render(bind)
	if err != nil {
		return local, advertised, err
	}
	advertised, err = advertise(s["advertise."+listener], hosts[0], port)
	return Endpoint{localHost(hosts), port}, advertised, err
}

// render evaluates a go-sockaddr template, or passes a plain address through.
func render(v setting) ([]string, error) {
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

// localHost prefers loopback, which a bind to every interface includes.
func localHost(hosts []string) string {
	for _, host := range hosts {
		if ip := net.ParseIP(strings.Trim(host, "[]")); ip.IsUnspecified() {
			return "127.0.0.1"
		} else if ip.IsLoopback() {
			return ip.String()
		}
	}
	return strings.Trim(hosts[0], "[]")
}

// advertise follows Nomad: the advertise block, else a bind address that others
// can reach, else the machine's first private address.
func advertise(v setting, bind string, port int) (Endpoint, error) {
	if v.text != "" {
		hosts, err := render(v)
		if err != nil {
			return Endpoint{}, err
		}
		e := Endpoint{strings.Trim(hosts[0], "[]"), port}
		if _, _, noPort := net.SplitHostPort(hosts[0]); noPort == nil {
			e, err = ParseEndpoint(hosts[0])
		}
		if err != nil {
			return Endpoint{}, v.errorf("advertise address: %w", err)
		}
		return e, nil
	}
	ips, err := net.LookupIP(strings.Trim(bind, "[]"))
	if err != nil {
		return Endpoint{}, fmt.Errorf("Nomad's bind address %q: %w", bind, err)
	}
	if i := slices.IndexFunc(ips, func(ip net.IP) bool { return !ip.IsUnspecified() }); i >= 0 {
		return Endpoint{ips[i].String(), port}, nil
	}
	hosts, err := render(setting{text: "{{ GetPrivateIP }}"})
	if err != nil {
		return Endpoint{}, fmt.Errorf("Nomad binds every interface and has no advertise block, so it needs a private address: %w", err)
	}
	return Endpoint{hosts[0], port}, nil
}
