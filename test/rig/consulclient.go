package rig

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// ClientOptions describe a Consul client agent.
type ClientOptions struct {
	Name string
	// Host and Extra are as in ConsulOptions.
	Host  Host
	Extra string
}

// StartClient starts a client agent that joins this server, as each node of a fleet has one.
// The server must have ACLs and no TLS. Names resolve through the server's DNS.
func (c *Consul) StartClient(t testing.TB, o ClientOptions) *Consul {
	t.Helper()
	body, err := c.API().Get("/v1/agent/self")
	Must(t, err)
	var server struct{ Member struct{ Port int } }
	Must(t, json.Unmarshal([]byte(body), &server))

	dir, api := Dir(t), o.Host.port(t, 8500)
	client := &Consul{
		ConsulOptions: c.ConsulOptions, ConfigDir: filepath.Join(dir, "consul.d"), DataDir: filepath.Join(dir, "data"),
		Address: Loopback(api), RootToken: c.RootToken, dnsHost: c.dnsHost, dns: c.dns,
	}
	client.Host, client.Extra = o.Host, o.Extra
	Write(t, filepath.Join(client.ConfigDir, "consul.hcl"), fmt.Sprintf(`
node_name            = %q
data_dir             = %q
retry_join           = ["%s:%d"]
disable_update_check = true
disable_host_node_id = true
acl {
  enabled        = true
  default_policy = "deny"
  tokens {
    agent = %q
  }
}
ports {
  http     = %d
  dns      = -1
  serf_lan = %d
}
`, o.Name, client.DataDir, c.Host.address(), server.Member.Port, c.RootToken, api, o.Host.port(t, 8301))+client.addresses())
	client.writeExtra(t)
	client.Start(t)
	return client
}

// DNSAddress returns where the agent answers DNS.
func (c *Consul) DNSAddress() string { return Loopback(c.dns) }

// Addresses returns each HOST:PORT in Consul's DNS for a name such as "http.nomad".
func (c *Consul) Addresses(service string) (addresses []string, err error) {
	records, err := c.lookupSRV(service)
	for _, record := range records {
		host, err := c.hostOf(record.Target)
		if err != nil {
			return nil, err
		}
		addresses = append(addresses, net.JoinHostPort(host, fmt.Sprint(record.Port)))
	}
	return addresses, err
}

// hostOf returns the address of an SRV record's target. That is the name of
// a node, if the service is at the node's address, and else the address in hex.
func (c *Consul) hostOf(target string) (string, error) {
	if inHex, _, isAddress := strings.Cut(target, ".addr."); isAddress {
		ip, err := hex.DecodeString(inHex)
		return net.IP(ip).String(), err
	}
	ctx, cancel := context.WithTimeout(context.Background(), dnsTimeout)
	defer cancel()
	ips, err := c.resolver().LookupIP(ctx, "ip4", target)
	if err != nil {
		return "", err
	}
	return ips[0].String(), nil
}

const dnsTimeout = 5 * time.Second

func (c *Consul) resolver() *net.Resolver {
	return &net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return c.dnsHost.Dial(ctx, "tcp", c.DNSAddress())
	}}
}

func (c *Consul) lookupSRV(service string) ([]*net.SRV, error) {
	ctx, cancel := context.WithTimeout(context.Background(), dnsTimeout)
	defer cancel()
	_, records, err := c.resolver().LookupSRV(ctx, "", "", service+".service.consul.")
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return nil, nil
	}
	return records, err
}
