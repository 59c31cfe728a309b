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
// passthrough, unix or unix-abstract. As in that client, an address that makes no sense fails only when dialled.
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
		t.network, t.address, t.host = "unix", path, "localhost"
		if u.Scheme == "unix-abstract" {
			t.address = "@" + path
		}
		if u.Host != "" {
			t.address = s
			t.unusable = fmt.Errorf("a socket's address has no host; write %s:///PATH or %[1]s:PATH", u.Scheme)
		}
		return t, nil
	case "dns":
		if t.address == "" {
			t.address = s
			t.unusable = errors.New("it names no server; write dns:HOST:PORT or dns:///HOST:PORT")
			return t, nil
		}
		t.address = withDefaultPort(t.address, "443")
		if u.Host != "" {
			t.nameServer = withDefaultPort(u.Host, "53")
		}
	}
	t.host = t.address
	if strings.HasPrefix(t.host, ":") {
		t.host = "localhost" + t.host
	}
	return t, nil
}

func withDefaultPort(address, port string) string {
	if _, err := netip.ParseAddr(address); err == nil {
		return net.JoinHostPort(address, port)
	}
	if _, _, err := net.SplitHostPort(address); err != nil {
		return address + ":" + port
	}
	return address
}
