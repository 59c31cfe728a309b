// Package consul is what healthcert and healthprobe ask of a Consul agent, through
// Consul's own client. Its settings come from Options alone. The package also holds
// the names of the checks and services that healthcert and Nomad register.
package consul

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/consul/api"
)

// DefaultAddress is where Consul's API is unless Options say otherwise.
const DefaultAddress = "127.0.0.1:8500"

const defaultTimeout = 5 * time.Second

// A Client talks to one Consul agent, through no proxy.
type Client struct {
	api       *api.Client
	transport *transport
	// config holds the address and the HTTP client, for a route that api has no call for.
	config *api.Config
}

// New reads the TLS files. A token file is read for each request, so that it can be replaced.
func New(o Options) (*Client, error) {
	o.Address = cmp.Or(o.Address, DefaultAddress)
	scheme, address, hasScheme := strings.Cut(o.Address, "://")
	if !hasScheme {
		scheme, address = "http", o.Address
	}
	t := &transport{options: o}
	switch scheme {
	case "unix":
		socket := address
		t.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		}
		scheme, address = "http", "localhost"
	case "http", "https":
		t.DialContext = t.dialTCP
	default:
		return nil, fmt.Errorf("Consul's address %q is not HOST:PORT or an http, https or unix URL", o.Address)
	}
	if o.IsSecure() {
		config, err := o.tlsConfig()
		if err != nil {
			return nil, fmt.Errorf("TLS files for Consul: %w", err)
		}
		scheme = "https"
		t.TLSClientConfig = config
	}
	config := &api.Config{
		Address: scheme + "://" + strings.TrimSuffix(address, "/"),
		Scheme:  scheme,
		Token:   "set by the transport", // with none, the library would open the environment's token file
		HttpClient: &http.Client{
			Transport: t,
			Timeout:   defaultTimeout,
			// A redirect would carry the token to wherever it points.
			CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		},
	}
	client, err := api.NewClient(config)
	if err != nil {
		return nil, err
	}
	return &Client{client, t, config}, nil
}

// Address returns where the client looks for Consul.
func (c *Client) Address() string { return c.transport.options.Address }

// SeenAs returns the address from which this host last connected to a
// Consul on another host. It returns "" if Consul seems to be on this host.
func (c *Client) SeenAs() string {
	if address := c.transport.seenAs.Load(); address != nil {
		return *address
	}
	return ""
}

// SetTimeout changes how long each request may take, for a caller that asks for long lists.
// Call it before any request.
func (c *Client) SetTimeout(timeout time.Duration) { c.config.HttpClient.Timeout = timeout }

// Close drops the client's connections.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// Use calls do with a new client, and closes the client afterwards. The token file is read
// first, so that a fault in it is not taken for a failure to reach Consul.
func (o Options) Use(do func(*Client) error) error {
	token, err := o.CurrentToken()
	if err != nil {
		return err
	}
	o.Token, o.TokenFile = token, ""
	client, err := New(o)
	if err != nil {
		return err
	}
	defer client.Close()
	return client.Explain(context.Background(), do(client))
}
