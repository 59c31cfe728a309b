//go:build chaos

package chaos_test

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/test/rig"
)

// A node is a machine with a Nomad agent and our three programs.
type node struct {
	plan
	*machine
	agent                    *rig.Nomad
	gate, renewer, heartbeat *unit
	// token is the heartbeat's.
	token string
	// advertised is the address of the agent's HTTP service. The agent listens at that port on every interface.
	advertised atomic.Pointer[network.HostPort]
	// observer is the host from which the test asks the agent. No partition cuts it off.
	observer rig.Host
	// health and liveness are what the agent says of itself, when asked without healthcert.
	health, liveness oracle
	// granted has the excuses that the current fault gives to the node's services.
	granted grants
}

// A service is one of an agent's records in DNS.
type service struct {
	node     *node
	listener nomad.Listener
	address  string
}

func (s service) String() string {
	return fmt.Sprintf("%s %s (%s)", s.node.name, s.listener, s.address)
}

// oracle returns the judge of whether the service belongs in DNS. Servers without
// a leader must find each other, so for rpc and serf it is enough to be alive.
func (s service) oracle() *oracle {
	if s.listener == nomad.HTTP {
		return &s.node.health
	}
	return &s.node.liveness
}

func (n *node) consul() *rig.Consul { return n.agent.Consul }
func (n *node) isServer() bool      { return n.role == server }

func (n *node) serviceName() string {
	if n.isServer() {
		return "nomad"
	}
	return "nomad-client"
}

func (n *node) atPort(port int) string { return network.HostPort{Host: n.host.IP, Port: port}.String() }
func (n *node) listenAddress() string  { return n.atPort(n.advertised.Load().Port) }
func (n *node) serfAddress() string    { return n.atPort(n.agent.Serf) }
func (n *node) rpcAddress() string     { return n.atPort(n.agent.RPC) }

func (n *node) httpService() service { return service{n, nomad.HTTP, n.advertised.Load().String()} }

func (n *node) services() []service {
	if !n.isServer() {
		return []service{n.httpService()}
	}
	return []service{n.httpService(), {n, nomad.RPC, n.rpcAddress()}, {n, nomad.Serf, n.serfAddress()}}
}

func servicesOf(nodes ...*node) (all []service) {
	for _, n := range nodes {
		all = append(all, n.services()...)
	}
	return all
}

// api asks the agent with its own certificate.
func (n *node) api() rig.Client {
	return rig.Client{Base: "https://" + n.listenAddress(), TLS: n.agent.API().TLS, From: n.observer}
}

// metric returns a check that the heartbeat's metrics have a line.
func (n *node) metric(line string) func() error {
	return rig.Client{Base: "http://" + metricsAddress, From: n.host}.Answers("/metrics", "\n"+line+"\n")
}

// addNode starts a Nomad agent on a new host, with nothing of healthcert's yet.
func (c *cluster) addNode(p plan, o rig.NomadOptions) {
	o.Name, o.Host = p.name, c.lan.Join(c.t)
	o.Consul, o.ConsulToken = c.consulFor(p, o.Host), c.consul.NomadToken(c.t)
	if p.role == client {
		o.Join = c.nodes[0].agent
	}
	// A server that is away for a while stays a voter, or the next fault would cost the quorum.
	o.Extra = "autopilot {\n  cleanup_dead_servers = false\n}\n"
	n := &node{plan: p, machine: newMachine(c.t, o.Host), agent: rig.NewNomad(c.t, o), observer: c.lan.Host}
	rig.Edit(c.t, filepath.Join(n.agent.ConfigDir, "nomad.hcl"), "leave_on_terminate   = true", "")
	c.connect(n)
	c.startSystemd(n)
	n.granted.add(notRegistered)
	c.startAgent(n)
	c.nodes = append(c.nodes, n)
}

// joinOnRestart names the other servers in a server's config. Without that, a killed server may come back
// knowing none of them, and have no leader for minutes. The servers have first met through Consul all the same.
func (c *cluster) joinOnRestart(n *node) {
	var others []string
	for _, other := range c.peersOf(n) {
		others = append(others, strconv.Quote(other.serfAddress()))
	}
	const config = "server {\n  server_join {\n    retry_join = [%s]\n    retry_interval = \"1s\"\n  }\n}\n"
	c.configure(n, "join", fmt.Sprintf(config, strings.Join(others, ", ")))
}

func (c *cluster) startAgent(n *node) {
	c.timeline.add("starting the agent of %s", n.name)
	agent := rig.Command(rig.Peer(c.t, "nomad"), "agent", "-config", n.agent.ConfigDir)
	n.agent.Process = n.host.Inside(c.t, agent).Start(c.t)
}
