package probe

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/policy"
)

type scheme int

const (
	gateScheme scheme = iota
	httpScheme
	grpcScheme
)

// A Target is what to check. Only parsing makes one.
type Target struct {
	scheme           scheme
	secure           bool
	network, address string
	// host is the host as written, with its port if it had one.
	host string
	// request is the path and query to ask for.
	request string
	// nameServer, if set, resolves the host in place of the system's.
	nameServer string
	// unusable is why a gRPC address cannot be dialled.
	unusable error
}

// ParseTarget reads gate://HOST:PORT or gate+unix:///PATH, each with an optional
// type query, an http or https URL, or grpc://HOST:PORT or grpcs://HOST:PORT.
func ParseTarget(s string) (Target, error) {
	u, err := url.Parse(s)
	hasUser := strings.Contains(s, "@")
	if err == nil {
		hasUser = u.User != nil
	}
	if hasUser {
		return Target{}, errors.New("the target holds a user or password, which every process could read; " +
			"put an Authorization header in --header-file")
	}
	if err == nil {
		switch u.Scheme {
		case "gate", "gate+unix":
			return gateTarget(s, u)
		case "http", "https":
			return httpTarget(s, u)
		case "grpc", "grpcs":
			return grpcTarget(s, u)
		}
	}
	return Target{}, fmt.Errorf("target %q is not gate://HOST:PORT or gate+unix:///PATH, "+
		"nor an https, http, grpcs or grpc URL", s)
}

func gateTarget(s string, u *url.URL) (Target, error) {
	t := Target{scheme: gateScheme, secure: true, host: u.Host}
	switch {
	case u.Scheme == "gate" && isHostPortOnly(u):
		t.network, t.address = "tcp", u.Host
	case u.Scheme == "gate+unix" && u.Host == "" && u.Path != "":
		t.network, t.address = "unix", u.Path
	default:
		return Target{}, fmt.Errorf("target %q is not gate://HOST:PORT or gate+unix:///PATH", s)
	}
	queries := policy.Health.Queries()
	if u.RawQuery != "" && !slices.Contains(queries, u.RawQuery) {
		return Target{}, fmt.Errorf("target %q: the query may only be %s", s, strings.Join(queries, " or "))
	}
	request := url.URL{Path: policy.Health.Path(), RawQuery: u.RawQuery}
	t.request = request.RequestURI()
	return t, nil
}

func httpTarget(s string, u *url.URL) (Target, error) {
	t := Target{scheme: httpScheme, secure: u.Scheme == "https", network: "tcp", address: u.Host, host: u.Host}
	if u.Port() == "" {
		port := "80"
		if t.secure {
			port = "443"
		}
		t.address = net.JoinHostPort(u.Hostname(), port)
	}
	if !network.IsRemote(t.address) {
		return Target{}, fmt.Errorf("target %q is not %s://HOST[:PORT][/PATH]", s, u.Scheme)
	}
	t.request = strings.ReplaceAll(u.RequestURI(), " ", "%20")
	return t, nil
}

func grpcTarget(s string, u *url.URL) (Target, error) {
	if !isHostPortOnly(u) || u.RawQuery != "" {
		return Target{}, fmt.Errorf("target %q is not %s://HOST:PORT; name a service with --service", s, u.Scheme)
	}
	return Target{scheme: grpcScheme, secure: u.Scheme == "grpcs", network: "tcp", address: u.Host, host: u.Host}, nil
}

// isHostPortOnly reports whether a URL has a host and a port, and no path.
func isHostPortOnly(u *url.URL) bool {
	return strings.TrimPrefix(u.Path, "/") == "" && network.IsRemote(u.Host)
}

// IsGate reports whether the target is a healthgate.
func (t Target) IsGate() bool { return t.scheme == gateScheme }

// About limits a gate's check to one mode of its agent. It reports false if the
// target already names the other mode. Any other target stays as it is.
func (t Target) About(mode nomad.Mode) (Target, bool) {
	if !t.IsGate() {
		return t, true
	}
	before := t.request
	t.request = policy.Health.Path() + "?" + mode.Query()
	return t, before == t.request || before == policy.Health.Path()
}

// String returns a gate as ParseTarget reads it, without its query, and any other target's address.
func (t Target) String() string {
	switch {
	case !t.IsGate():
		return t.address
	case t.network == "unix":
		return "gate+unix://" + t.address
	}
	return "gate://" + t.address
}

// dial connects to the target, with TLS unless config is nil.
func (t Target) dial(ctx context.Context, config *tls.Config) (net.Conn, error) {
	if t.unusable != nil {
		return nil, t.unusable
	}
	dialer := net.Dialer{KeepAlive: -1}
	if t.nameServer != "" {
		dialNameServer := func(ctx context.Context, transport, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, transport, t.nameServer)
		}
		dialer.Resolver = &net.Resolver{PreferGo: true, Dial: dialNameServer}
	}
	conn, err := dialer.DialContext(ctx, t.network, t.address)
	if err != nil || config == nil {
		return conn, err
	}
	return network.Handshake(ctx, conn, config)
}

func (t Target) hostname() string { return (&url.URL{Host: t.host}).Hostname() }
