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

// StartClient starts a client agent that joins this server, as each node of a fleet has one.
// The server must have ACLs and no TLS. Names resolve through the server's DNS.
func (c *Consul) StartClient(t testing.TB, name string) *Consul {
	t.Helper()
	body, err := c.API().Get("/v1/agent/self")
	Must(t, err)
	var server struct{ Member struct{ Port int } }
	Must(t, json.Unmarshal([]byte(body), &server))

	dir, api := Dir(t), Port(t)
	client := &Consul{ConsulOptions: c.ConsulOptions, ConfigDir: filepath.Join(dir, "consul.d"), Address: Loopback(api), RootToken: c.RootToken, dns: c.dns}
	Write(t, filepath.Join(client.ConfigDir, "consul.hcl"), fmt.Sprintf(`
node_name            = %q
data_dir             = %q
bind_addr            = "127.0.0.1"
retry_join           = [%q]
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
`, name, filepath.Join(dir, "data"), Loopback(server.Member.Port), c.RootToken, api, Port(t)))
	client.Start(t)
	return client
}

// DNSAddress returns where the agent answers DNS.
func (c *Consul) DNSAddress() string { return Loopback(c.dns) }

// Addresses returns each HOST:PORT in Consul's DNS for a name such as "http.nomad".
func (c *Consul) Addresses(service string) (addresses []string, err error) {
	records, err := c.lookupSRV(service)
	for _, record := range records {
		// A service at its node's address has the node's name as its target, and any other its address in hex.
		host := "127.0.0.1"
		if inHex, _, own := strings.Cut(record.Target, ".addr."); own {
			ip, err := hex.DecodeString(inHex)
			if err != nil {
				return nil, err
			}
			host = net.IP(ip).String()
		}
		addresses = append(addresses, fmt.Sprintf("%s:%d", host, record.Port))
	}
	return addresses, err
}

func (c *Consul) lookupSRV(service string) ([]*net.SRV, error) {
	resolver := net.Resolver{PreferGo: true, Dial: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", c.DNSAddress())
	}}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, records, err := resolver.LookupSRV(ctx, "", "", service+".service.consul.")
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return nil, nil
	}
	return records, err
}
