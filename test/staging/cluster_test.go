package staging_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A cluster is three Nomad servers and a client with verify_https_client off, each beside a Consul
// agent with ACLs, and three consumers that ask Nomad with no certificate. Each has a host of its own.
type cluster struct {
	page *rig.Page
	ca   rig.Cert
	// operator is where the agent CA's key lives. It also runs Consul's server.
	operator *rig.Sandbox
	servers  []*node
	client   *node

	balancer   *balancer
	prometheus *prometheus
	vault      *vault
}

func startCluster(t *testing.T) *cluster {
	t.Helper()
	lan := rig.NewLAN(t)
	c := &cluster{ca: rig.NomadCA(t)}
	c.page = rig.OpenPage(t, "client-certificates.md", c.ca)
	host := func(name string) *rig.Sandbox { return rig.NewSandbox(t, lan, name, c.page.Dir) }
	c.operator, c.client = host("operator"), &node{Sandbox: host("client-1")}
	for i := range 3 {
		c.servers = append(c.servers, &node{Sandbox: host(fmt.Sprint("server-", i+1))})
	}
	for i, n := range c.nodes() {
		c.page.Replacements = append(c.page.Replacements, fmt.Sprint("10.0.0.", i+1), n.IP)
	}
	c.vault = startVault(t, host("vault-1"), c)
	c.startAgents(t)
	c.balancer = startBalancer(t, host("lb-1"), c)
	c.prometheus = startPrometheus(t, host("prom-1"), c)
	c.vault.askNomadDirectly(t)
	c.vault.registerJob(t)
	return c
}

func (c *cluster) nodes() []*node { return append(slices.Clone(c.servers), c.client) }

func (c *cluster) startAgents(t *testing.T) {
	t.Helper()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, NoScripts: true, Host: c.operator.Host})
	c.operator.Env = append(c.operator.Env, "CONSUL_HTTP_TOKEN="+consul.RootToken)
	token := consul.NomadToken(t)
	for _, n := range c.nodes() {
		options := rig.NomadOptions{
			Name: n.Name, CA: c.ca, Host: n.Host, Open: true, Expect: 3, Extra: c.vault.nomadSettings(),
			Consul: consul.StartClient(t, rig.ClientOptions{Name: n.Name, Host: n.Host}), ConsulToken: token,
		}
		if n == c.client {
			options.Join = c.servers[0].nomad
		} else {
			options.Extra += c.serverSettings()
		}
		n.nomad = rig.NewNomad(t, options)
		main := filepath.Join(n.nomad.ConfigDir, "nomad.hcl")
		rig.Edit(t, main, "leave_on_terminate   = true", "") // by default a server that restarts stays a voter
		rig.Edit(t, main, `,vault"`, `"`)                    // from the fingerprints that are turned off
		n.RunNomad(t, n.nomad)
	}
	for _, n := range c.nodes() {
		n.awaitWell(t)
	}
}

// serverSettings slow Raft down, so that a busy machine causes no election.
func (c *cluster) serverSettings() string {
	return fmt.Sprintf(`
server {
  raft_multiplier = 3
  server_join {
    retry_join     = [%q, %q, %q]
    retry_interval = "500ms"
  }
}
`, c.servers[0].IP, c.servers[1].IP, c.servers[2].IP)
}

// follow returns the command that runs the page's shell block under a heading, on a host.
func (c *cluster) follow(t *testing.T, host *rig.Sandbox, heading string) rig.Cmd {
	t.Helper()
	command := host.Sh(t, c.page.Block(t, heading, "sh"))
	// --foreground spares the programs that the block has started.
	command.Args = append([]string{"timeout", "--foreground", fmt.Sprint(rig.Patience.Seconds())}, command.Args...)
	return command
}

// leader waits until every server has the same leader, and returns it.
func (c *cluster) leader(t *testing.T) (leader *node) {
	t.Helper()
	rig.Eventually(t, "the servers have one leader", func() error {
		for _, leader = range c.servers {
			differs := func(n *node) bool { return n.nomad.API().Answers("/v1/status/leader", leader.IP+":")() != nil }
			if !slices.ContainsFunc(c.servers, differs) {
				return nil
			}
		}
		return errors.New("they differ")
	})
	return leader
}

// eachInTurn restarts every node as the page says: the followers, then the leader once it has handed over, then the client.
func (c *cluster) eachInTurn(t *testing.T, restart func(*node)) {
	t.Helper()
	leader := c.leader(t)
	followers := slices.DeleteFunc(slices.Clone(c.servers), func(n *node) bool { return n == leader })
	for _, n := range followers {
		restart(n)
	}
	handOver := c.page.Command(t, "Before you restart the leader", c.servers[1].IP, followers[0].IP)
	leader.Inside(t, handOver).With(leader.nomad.CLI(t).Env...).Must(t)
	rig.Eventually(t, "the lead has moved", leader.nomad.API().Answers("/v1/status/leader", followers[0].IP+":"))
	restart(leader)
	restart(c.client)
}

// staysInDNS checks that each agent is in DNS, or in a restart of its own.
func (c *cluster) staysInDNS() error {
	for _, n := range c.nodes() {
		start := time.Now()
		if err := n.inDNS(); err != nil && !n.restartedDuring(start, time.Now()) {
			return err
		}
	}
	return nil
}

// copyAgentCA puts the agent CA's certificate where the page has it on a host with no agent.
func (c *cluster) copyAgentCA(t *testing.T, host *rig.Sandbox) {
	t.Helper()
	rig.Write(t, host.Path("/etc/healthcert/nomad-agent-ca.pem"), rig.Read(t, c.ca.CertFile))
}
