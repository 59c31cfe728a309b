package rig

import (
	"cmp"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
)

// NomadOptions describe an agent. The zero value is a lone server named node-1.
type NomadOptions struct {
	Name string
	// CA defaults to a new one from "nomad tls", and Cert to one from CA.
	CA, Cert Cert
	// Join makes the agent a client of that server.
	Join *Nomad
	// AlsoClient makes a server a client too.
	AlsoClient bool
	// Expect is bootstrap_expect, by default 1.
	Expect int
	ACL    bool
	// Consul is where the agent registers. With nil, it looks for one at a closed port.
	Consul      *Consul
	ConsulToken string
	// Open turns verify_https_client off.
	Open bool
	// Extra is one more config file.
	Extra string
	// Host is where it runs. On a host of its own it has the default ports, binds
	// every interface and advertises the host's address.
	Host Host
}

// A Nomad is an agent with its files. Its Process is nil until Start.
type Nomad struct {
	*Process
	NomadOptions
	ConfigDir       string
	HTTP, RPC, Serf int
	// CAFile, CertFile and KeyFile are the agent's own copies, which a test may replace.
	CAFile, CertFile, KeyFile string
}

// NewNomad writes an agent's config.
func NewNomad(t testing.TB, o NomadOptions) *Nomad {
	t.Helper()
	o.Name = cmp.Or(o.Name, "node-1")
	kind, servers := "server", "[]"
	if o.Join != nil {
		kind, servers, o.CA = "client", fmt.Sprintf(`["%s:%d"]`, o.Join.Host.address(), o.Join.RPC), o.Join.CA
	}
	if o.CA.Key == nil {
		o.CA = NomadCA(t)
	}
	if o.Cert.Key == nil {
		o.Cert = o.CA.NomadCert(t, kind)
	}
	dir, bind := Dir(t), "0.0.0.0"
	if o.Host.isTestsOwn() {
		bind = "127.0.0.1"
	}
	n := &Nomad{
		NomadOptions: o, ConfigDir: filepath.Join(dir, "nomad.d"),
		HTTP: o.Host.port(t, 4646), RPC: o.Host.port(t, 4647), Serf: o.Host.port(t, 4648),
		CAFile:   Write(t, filepath.Join(dir, "tls", "ca.pem"), Read(t, o.CA.CertFile)),
		CertFile: Write(t, filepath.Join(dir, "tls", "agent.pem"), Read(t, o.Cert.CertFile)),
		KeyFile:  Write(t, filepath.Join(dir, "tls", "agent-key.pem"), Read(t, o.Cert.KeyFile)),
	}
	Write(t, filepath.Join(n.ConfigDir, "nomad.hcl"), fmt.Sprintf(`
name                 = %q
data_dir             = %q
bind_addr            = %q
disable_update_check = true
leave_on_terminate   = true

ports {
  http = %d
  rpc  = %d
  serf = %d
}

advertise {
  http = %q
  rpc  = %[7]q
  serf = %[7]q
}

acl {
  enabled = %t
}

server {
  enabled          = %t
  bootstrap_expect = %d
}

client {
  enabled           = %t
  servers           = %s
  network_interface = "lo"
  cpu_total_compute = 2000

  options = {
    "fingerprint.denylist" = "env_aws,env_gce,env_azure,env_digitalocean,vault"
    "driver.allowlist"     = "raw_exec"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}

telemetry {
  prometheus_metrics = true
}
`, o.Name, filepath.Join(dir, "data"), bind, n.HTTP, n.RPC, n.Serf, o.Host.address(),
		o.ACL, o.Join == nil, cmp.Or(o.Expect, 1), o.Join != nil || o.AlsoClient, servers))
	Write(t, filepath.Join(n.ConfigDir, "tls.json"), fmt.Sprintf(
		`{"tls": {"http": true, "rpc": true, "verify_server_hostname": true, "verify_https_client": %t, "ca_file": %q, "cert_file": %q, "key_file": %q}}`,
		!o.Open, n.CAFile, n.CertFile, n.KeyFile))
	Write(t, filepath.Join(n.ConfigDir, "consul.hcl"), n.consulBlock(t))
	if o.Extra != "" {
		Write(t, filepath.Join(n.ConfigDir, "extra.hcl"), o.Extra)
	}
	return n
}

func (n *Nomad) consulBlock(t testing.TB) string {
	if n.Consul == nil {
		return fmt.Sprintf("consul {\n  address = %q\n  server_auto_join = false\n  client_auto_join = false\n}\n", Addr(t))
	}
	block := fmt.Sprintf("consul {\n  address = %q\n  token = %q\n", n.Consul.AddressFrom(n.Host), n.ConsulToken)
	if c := n.Consul; c.TLS {
		block += fmt.Sprintf("  ssl = true\n  ca_file = %q\n  cert_file = %q\n  key_file = %q\n", c.CA.CertFile, c.Cert.CertFile, c.Cert.KeyFile)
	}
	return block + "}\n"
}

// StartNomad starts an agent and waits until it is healthy.
func StartNomad(t testing.TB, o NomadOptions) *Nomad {
	t.Helper()
	n := NewNomad(t, o)
	n.Start(t)
	n.AwaitHealthy(t)
	return n
}

// Start starts the agent, for the first time or again, and waits until it answers.
func (n *Nomad) Start(t testing.TB) {
	t.Helper()
	n.Process = n.Host.Inside(t, Command(Peer(t, "nomad"), "agent", "-config", n.ConfigDir)).With(thrift(t)...).Start(t)
	n.Await(t, "Nomad answers", func() error {
		_, err := n.API().Do(http.MethodGet, "/v1/agent/members", "")
		return err
	})
}

// AwaitHealthy waits until the health route answers 200.
func (n *Nomad) AwaitHealthy(t testing.TB) {
	t.Helper()
	n.Await(t, "Nomad is healthy", n.API().Answers("/v1/agent/health"))
}

// NomadRoutes returns every route of Nomad's HTTP API.
func NomadRoutes(t testing.TB) []string {
	t.Helper()
	routes := strings.Fields(Read(t, filepath.Join(Root(), "testdata", "nomad-routes.txt")))
	Equal(t, len(routes), 97)
	return routes
}

// Address returns where the agent's own host reaches its HTTP listener.
func (n *Nomad) Address() string { return Loopback(n.HTTP) }

// API returns a client with the agent's own certificate.
func (n *Nomad) API() Client { return n.As(n.Cert) }

// As returns a client with the given certificate.
func (n *Nomad) As(cert Cert) Client {
	return Client{Base: "https://" + n.Address(), TLS: TLSConfig(n.CA.Pool(), cert), From: n.Host}
}

// CLI returns a nomad command that talks to this agent.
func (n *Nomad) CLI(t testing.TB, args ...string) Cmd {
	t.Helper()
	return n.Host.Inside(t, Command(append([]string{Peer(t, "nomad")}, args...)...)).With(
		"NOMAD_ADDR=https://"+n.Address(), "NOMAD_CACERT="+n.CAFile, "NOMAD_CLIENT_CERT="+n.CertFile, "NOMAD_CLIENT_KEY="+n.KeyFile)
}
