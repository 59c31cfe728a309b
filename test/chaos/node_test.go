//go:build chaos

package chaos_test

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/test/rig"
)

// A node is a Nomad agent, its Consul agent, and our three programs.
type node struct {
	*rig.Node
	gate, renewer, heartbeat *unit
	token, metricsAddress    string
	// heartbeatCommand stands for heartbeat.env.
	heartbeatCommand atomic.Pointer[string]
	// httpAddress is where the agent's HTTP listener is now.
	httpAddress atomic.Pointer[network.HostPort]
	// health and liveness are what the agent says of itself, when asked without healthcert.
	health, liveness oracle
	// mayBeUnregistered is set while a fault has Nomad or Consul themselves take the services out of the catalog.
	mayBeUnregistered atomic.Bool
	// consulIsRestarting is set from the end of the Consul agent until a moment after its start.
	consulIsRestarting atomic.Bool
}

// A service is one of an agent's records in DNS.
type service struct {
	node     *node
	listener nomad.Listener
	address  string
}

func (s service) String() string {
	return fmt.Sprintf("%s %s (%s)", s.node.name(), s.listener, s.address)
}

// oracle returns the judge of whether the service belongs in DNS. Servers without
// a leader must find each other, so for rpc and serf it is enough to be alive.
func (s service) oracle() *oracle {
	if s.listener == nomad.HTTP {
		return &s.node.health
	}
	return &s.node.liveness
}

func (n *node) name() string        { return n.Nomad.Name }
func (n *node) consul() *rig.Consul { return n.Nomad.Consul }
func (n *node) isServer() bool      { return n.Nomad.Join == nil }
func (n *node) tokenFile() string   { return filepath.Join(n.Dir, "token") }

func (n *node) serviceName() string {
	if n.isServer() {
		return "nomad"
	}
	return "nomad-client"
}

// services returns the node's records, that of HTTP first.
func (n *node) services() []service {
	all := []service{{n, nomad.HTTP, n.httpAddress.Load().String()}}
	if n.isServer() {
		all = append(all, service{n, nomad.RPC, rig.Loopback(n.Nomad.RPC)}, service{n, nomad.Serf, rig.Loopback(n.Nomad.Serf)})
	}
	return all
}

func servicesOf(nodes ...*node) (all []service) {
	for _, n := range nodes {
		all = append(all, n.services()...)
	}
	return all
}

// api asks the agent with its own certificate.
func (n *node) api() rig.Client {
	client := n.Nomad.API()
	client.Base = "https://" + n.httpAddress.Load().String()
	return client
}

// metric returns a check that the heartbeat's metrics have a line.
func (n *node) metric(line string) func() error {
	return rig.Client{Base: "http://" + n.metricsAddress}.Answers("/metrics", "\n"+line+"\n")
}

// startNode starts Consul's agent and Nomad's, with nothing of healthcert's yet.
func (c *cluster) startNode(o rig.NomadOptions) *node {
	o.Consul, o.ConsulToken = c.consul.StartClient(c.t, rig.ClientOptions{Name: o.Name}), c.consul.NomadToken(c.t)
	// A server that is away for a moment stays a voter, or the next fault would cost the quorum.
	o.Extra = "autopilot {\n  cleanup_dead_servers = false\n}\n"
	n := &node{Node: rig.NewNode(c.t, rig.NewNomad(c.t, o)), metricsAddress: rig.Addr(c.t)}
	rig.Edit(c.t, filepath.Join(n.Nomad.ConfigDir, "nomad.hcl"), "leave_on_terminate   = true", "")
	n.httpAddress.Store(&network.HostPort{Host: "127.0.0.1", Port: n.Nomad.HTTP})
	n.mayBeUnregistered.Store(true)
	c.startAgent(n)
	return n
}

func (c *cluster) startAgent(n *node) {
	c.timeline.add("starting the agent of %s", n.name())
	n.Nomad.Process = rig.Command(rig.Peer(c.t, "nomad"), "agent", "-config", n.Nomad.ConfigDir).Start(c.t)
}

// install sets healthcert up on a disk that is small enough to fill, and starts its programs.
func (c *cluster) install(n *node) {
	rig.Must(c.t, os.Mkdir(n.StateDir, 0o755))
	if r := rig.Command("mount", "-t", "tmpfs", "-o", "size=256k,mode=755", "tmpfs", n.StateDir).Run(c.t); r.Code != 0 {
		rig.Missing(c.t, "cannot mount a tmpfs: %s", r.Stderr)
	}
	c.t.Cleanup(func() { rig.Command("umount", "--lazy", n.StateDir).Must(c.t) })
	c.await(n.name()+" answers", func() error {
		_, err := n.api().Do(http.MethodGet, "/v1/agent/members", "")
		return err
	})
	c.writeNewToken(n)
	c.bootstrap(n, "--ca-key", n.Nomad.CA.KeyFile, "--consul-token-file", n.tokenFile())

	gate, renewer := rig.Program(c.t, "healthgate", "--config", n.Config), n.Healthcert(c.t, "renew")
	heartbeat := func(flags string) func() rig.Cmd {
		return func() rig.Cmd { return rig.Command("sh", "-c", "exec "+*n.heartbeatCommand.Load()+flags) }
	}
	n.gate = c.supervise(n, "healthgate", func() rig.Cmd { return gate }, nil)
	n.renewer = c.supervise(n, "healthcert", func() rig.Cmd { return renewer }, nil)
	n.heartbeat = c.supervise(n, "healthprobe-heartbeat", heartbeat(""), heartbeat(" --clear"))
}

func (c *cluster) bootstrap(n *node, flags ...string) {
	command := rig.PrintedCommand(c.t, n.Bootstrap(c.t, flags...).Must(c.t), "heartbeat")
	if c.defect != nil {
		rig.Contains(c.t, command, n.consul().Address)
		command = strings.Replace(command, n.consul().Address, c.startDefectiveProxy(n), 1)
	}
	n.heartbeatCommand.Store(new(command + " --metrics-listen " + n.metricsAddress))
	c.timeline.add("bootstrapped %s", n.name())
}

func (c *cluster) writeNewToken(n *node) {
	n.token = c.consul.Token(c.t, n.Healthcert(c.t, "config", "consul-policy", "--nomad-config", n.Nomad.ConfigDir).Must(c.t))
	rig.Write(c.t, n.tokenFile(), n.token)
	c.timeline.add("wrote a new token for %s", n.name())
}
