package probe

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strings"
)

// ParseGRPCAddress reads an address as gRPC's Go client does: HOST:PORT, :PORT, or a URL with the scheme dns,
// passthrough, unix or unix-abstract. As there, an address that makes no sense fails when it is dialled.
func ParseGRPCAddress(s string, secure bool) (Target, error) {
	if s == "" {
		return Target{}, errors.New("the address is empty")
	}
	u, err := url.Parse(s)
	if err != nil || !slices.Contains([]string{"dns", "passthrough", "unix", "unix-abstract"}, u.Scheme) {
		u = &url.URL{Scheme: "passthrough", Path: "/" + s}
	}
	path := cmp.Or(u.Path, u.Opaque)
	t := Target{scheme: grpcScheme, secure: secure, network: "tcp", address: strings.TrimPrefix(path, "/")}
	switch u.Scheme {
	case "unix", "unix-abstract":
		if t.network, t.address, t.host = "unix", path, "localhost"; u.Scheme == "unix-abstract" {
			t.address = "@" + path
		}
		if u.Host != "" {
			t.address, t.unusable = s, fmt.Errorf("a socket's address has no host; write %s:///PATH or %[1]s:PATH", u.Scheme)
		}
		return t, nil
	case "dns":
		if t.address == "" {
			t.address, t.unusable = s, errors.New("it names no server; write dns:HOST:PORT or dns:///HOST:PORT")
			return t, nil
		}
		if t.address = withDefaultPort(t.address, "443"); u.Host != "" {
			t.nameServer = withDefaultPort(u.Host, "53")
		}
	}
	if t.host = t.address; strings.HasPrefix(t.host, ":") {
		t.host = "localhost" + t.host
	}
	return t, nil
}

func withDefaultPort(address, port string) string {
	if _, err := netip.ParseAddr(address); err == nil {
		return net.JoinHostPort(address, port)
	} else if _, _, err := net.SplitHostPort(address); err != nil {
		return address + ":" + port
	}
	return address
}
