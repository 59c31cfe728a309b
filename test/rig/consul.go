package rig

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

// ConsulOptions describe a lone Consul server.
type ConsulOptions struct {
	// ACL denies by default, but lets anyone resolve services.
	ACL bool
	// TLS serves only HTTPS and demands a client certificate, both from a CA of Consul's own.
	TLS bool
	// NoScripts leaves local script checks off.
	NoScripts bool
	// OnlyPassing drops a service from DNS on a warning too.
	OnlyPassing bool
	// Host is where it runs. On a host of its own it has the default ports, and serves its API to the LAN.
	Host Host
	// Extra is one more config file.
	Extra string
	// Current puts the model of a current Consul before the agent and its clients, as TEST_CONSUL=current does.
	Current bool
}

// A Consul is a running agent.
type Consul struct {
	*Process
	ConsulOptions
	ConfigDir string
	// Address is the HTTP or HTTPS listener, as its own host reaches it.
	Address  string
	CA, Cert Cert
	// RootToken may do anything.
	RootToken string
	// DataDir is where the agent keeps its services and checks.
	DataDir string
	// dnsHost and dns are where names resolve.
	dnsHost Host
	dns     int
	// realPort is the agent's own API port while the model of a current Consul answers at Address.
	realPort int
}

// StartConsul starts a server and waits until it is the leader.
func StartConsul(t testing.TB, o ConsulOptions) *Consul {
	t.Helper()
	dir, api := Dir(t), o.Host.port(t, 8500)
	c := &Consul{
		ConsulOptions: o, ConfigDir: filepath.Join(dir, "consul.d"), DataDir: filepath.Join(dir, "data"),
		Address: Loopback(api), dnsHost: o.Host, dns: o.Host.port(t, 8600),
	}
	config, listeners := "", fmt.Sprintf("http = %d", api)
	if o.TLS {
		c.CA = NewCA(t)
		c.Cert = c.CA.Agent(t, "server.dc1.consul")
		listeners = fmt.Sprintf("http = -1\n  https = %d", api)
		config += fmt.Sprintf("ca_file = %q\ncert_file = %q\nkey_file = %q\nverify_incoming_https = true\n", c.CA.CertFile, c.Cert.CertFile, c.Cert.KeyFile)
	}
	if o.ACL {
		c.RootToken = rand.Text()
		config += fmt.Sprintf("acl {\n  enabled = true\n  default_policy = \"deny\"\n  tokens {\n    master = %[1]q\n    agent = %[1]q\n  }\n}\n", c.RootToken)
	}
	Write(t, filepath.Join(c.ConfigDir, "consul.hcl"), config+fmt.Sprintf(`
node_name                  = "consul-1"
data_dir                   = %q
server                     = true
bootstrap_expect           = 1
disable_update_check       = true
disable_host_node_id       = true
enable_local_script_checks = %t
dns_config {
  only_passing = %t
}
performance {
  raft_multiplier = 1
}
ports {
  %s
  dns      = %d
  server   = %d
  serf_lan = %d
  serf_wan = -1
}
`, c.DataDir, !o.NoScripts, o.OnlyPassing, listeners, c.dns, o.Host.port(t, 8300), o.Host.port(t, 8301))+c.addresses())
	c.writeExtra(t)
	c.Start(t)
	if o.ACL {
		c.LetAnyoneResolve(t)
	}
	return c
}

func (c *Consul) addresses() string {
	if c.Host.isTestsOwn() {
		return "bind_addr = \"127.0.0.1\"\n"
	}
	return fmt.Sprintf("bind_addr = %q\nclient_addr = \"0.0.0.0\"\n", c.Host.IP)
}

func (c *Consul) writeExtra(t testing.TB) {
	if c.Extra != "" {
		Write(t, filepath.Join(c.ConfigDir, "extra.hcl"), c.Extra)
	}
}

// AddressFrom returns where a host reaches the agent's API.
func (c *Consul) AddressFrom(h Host) string {
	if h == c.Host {
		return c.Address
	}
	return strings.Replace(c.Address, "127.0.0.1", c.Host.IP, 1)
}

// LetAnyoneResolve lets callers with no token, such as DNS clients, read nodes and services.
func (c *Consul) LetAnyoneResolve(t testing.TB) {
	t.Helper()
	const anonymous = "00000000-0000-0000-0000-000000000002"
	policy := c.policy(t, `node_prefix "" { policy = "read" } service_prefix "" { policy = "read" }`)
	_, err := c.API().OK(http.MethodPut, "/v1/acl/token/"+anonymous, fmt.Sprintf(`{"Policies": [{"Name": %q}]}`, policy))
	Must(t, err)
}

// Start starts the agent, for the first time or again.
func (c *Consul) Start(t testing.TB) {
	t.Helper()
	leads := c.API().Answers("/v1/catalog/service/consul?consistent", "consul-1")
	c.Process = c.startProcess(t)
	Eventually(t, "Consul leads or ends", func() error {
		if !c.Exited() {
			return leads()
		} else if !c.crashedAtStart() {
			return nil
		}
		c.Process = c.startProcess(t)
		return errors.New("it has been started again")
	})
	c.Await(t, "Consul leads", leads)
}

func (c *Consul) startProcess(t testing.TB) *Process {
	t.Helper()
	agent := c.Host.Inside(t, Command(Peer(t, "consul"), "agent", "-config-dir", c.ConfigDir)).With(thrift(t)...)
	if c.Current || consulIsModelled(t) {
		return c.startBehindProxy(t, agent)
	}
	return agent.Start(t)
}

// crashedAtStart recognises a race in Consul 1.7.3, which ends about one client agent in 500 that has ACLs on.
func (c *Consul) crashedAtStart() bool {
	return strings.Contains(c.Log(), "panic: ") && strings.Contains(c.Log(), "(*Client).monitorACLMode")
}

// API returns a client with full access.
func (c *Consul) API() Client {
	client := Client{Base: "http://" + c.Address, Header: http.Header{"X-Consul-Token": {c.RootToken}}, From: c.Host}
	if c.TLS {
		client.Base, client.TLS = "https://"+c.Address, TLSConfig(c.CA.Pool(), c.Cert)
	}
	return client
}

// Reload does what "consul reload" does.
func (c *Consul) Reload(t testing.TB) {
	t.Helper()
	_, err := c.API().OK(http.MethodPut, "/v1/agent/reload", "")
	Must(t, err)
}

func (c *Consul) policy(t testing.TB, rules string) (name string) {
	t.Helper()
	name = "p" + rand.Text()
	// The ACL system starts a moment after the leader does.
	Eventually(t, "Consul takes a policy", func() error {
		_, err := c.API().OK(http.MethodPut, "/v1/acl/policy", fmt.Sprintf(`{"Name": %q, "Rules": %q}`, name, rules))
		return err
	})
	return name
}

// Token returns a new token with the given rules, or "" if ACLs are off.
func (c *Consul) Token(t testing.TB, rules string) string {
	t.Helper()
	if !c.ACL {
		return ""
	}
	body, err := c.API().OK(http.MethodPut, "/v1/acl/token", fmt.Sprintf(`{"Policies": [{"Name": %q}]}`, c.policy(t, rules)))
	Must(t, err)
	var token struct{ SecretID string }
	Must(t, json.Unmarshal([]byte(body), &token))
	return token.SecretID
}

// DeleteToken deletes the token with the given secret.
func (c *Consul) DeleteToken(t testing.TB, secret string) {
	t.Helper()
	self := c.API()
	self.Header = http.Header{"X-Consul-Token": {secret}}
	body, err := self.Get("/v1/acl/token/self")
	Must(t, err)
	var token struct{ AccessorID string }
	Must(t, json.Unmarshal([]byte(body), &token))
	_, err = c.API().OK(http.MethodDelete, "/v1/acl/token/"+token.AccessorID, "")
	Must(t, err)
}

// NomadToken returns a token for a Nomad agent's own consul block.
func (c *Consul) NomadToken(t testing.TB) string {
	t.Helper()
	return c.Token(t, `agent_prefix "" { policy = "read" } node_prefix "" { policy = "read" } service_prefix "" { policy = "write" }`)
}

// Lookup returns the ports in Consul's DNS for a name such as "http.nomad".
func (c *Consul) Lookup(service string) (ports []int, err error) {
	records, err := c.lookupSRV(service)
	for _, record := range records {
		ports = append(ports, int(record.Port))
	}
	slices.Sort(ports)
	return ports, err
}

// Resolves returns a check that DNS has exactly these ports for the name; with none, that it has nothing.
func (c *Consul) Resolves(service string, want ...int) func() error {
	return func() error {
		got, err := c.Lookup(service)
		if err == nil && !slices.Equal(got, slices.Sorted(slices.Values(want))) {
			err = fmt.Errorf("%s has the ports %v in DNS, want %v", service, got, want)
		}
		return err
	}
}

// Passing returns a check that exactly count of healthcert's checks exist, and that all pass.
func (c *Consul) Passing(count int) func() error {
	return func() error {
		body, err := c.API().Get(`/v1/health/state/any?filter=CheckID+matches+"^healthcert-"`)
		var checks []struct{ CheckID, Status, Output string }
		if err == nil {
			err = json.Unmarshal([]byte(body), &checks)
		}
		for _, check := range checks {
			if check.Status != "passing" {
				return fmt.Errorf("%s is %s: %s", check.CheckID, check.Status, check.Output)
			}
		}
		if err == nil && len(checks) != count {
			err = fmt.Errorf("there are %d checks, want %d", len(checks), count)
		}
		return err
	}
}
