// Package checker writes the config with which each kind of checker uses a
// confined identity. It does no I/O.
package checker

import (
	"fmt"
	"net/url"
	"path/filepath"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
)

// The kinds that other packages tell apart.
const (
	// Default is the kind that bootstrap sets up unless told otherwise.
	Default    = "consul-script"
	ConsulTTL  = "consul-ttl"
	ConsulHTTP = "consul-http"
)

// DefaultRelayListen leaves the two ports after the gate's to the metrics listeners.
const DefaultRelayListen = "127.0.0.1:4652"

// header is how bootstrap knows a file for its own.
const header = "# Written by healthcert.\n"

// A Node is everything that a checker's config depends on.
type Node struct {
	Config   *config.Config
	Identity config.Identity
	Agent    nomadconf.Agent
	// Probe is the path of healthprobe.
	Probe string
	// ConsulToken goes into service definitions, and ConsulTokenFile to the heartbeat.
	ConsulToken, ConsulTokenFile string
	// RelayListen defaults to DefaultRelayListen.
	RelayListen string
	// Gates are HOST:PORT of the gates to ask over the network; by default, this node's.
	Gates []string
	// AgentMode is the mode of the agents behind those gates; by default, this node's.
	AgentMode nomad.Mode
}

// A Kind is one way to check.
type Kind struct {
	Name string
	Role policy.Role
	// ReuseKey is true of a checker that opens certificate and key separately,
	// and so could see a pair from two generations.
	ReuseKey bool
	// UsesConsul is true if the checker needs Nomad's services and healthprobe's path.
	UsesConsul bool
	// Render returns the checker's config.
	Render func(Node) ([]byte, error)
	// DefinesServices is true if that config is a Consul file that takes over
	// Nomad's own registration, and so needs NomadDropIn.
	DefinesServices bool
	// File is the name under which bootstrap keeps that config beside its own, if it does.
	File string
	// Daemon is the healthprobe that must keep running, if one must.
	Daemon *Daemon
	// Steps are what the operator must still do, besides starting the daemon.
	Steps func(Node) []string
}

// Kinds returns every kind.
func Kinds() []Kind {
	heartbeat := &Daemon{Command: "heartbeat", args: heartbeatArgs, env: consulEnv}
	relay := &Daemon{Command: "relay", args: relayArgs, env: func(Node) []string { return nil }}
	return []Kind{
		{Name: Default, Role: policy.Health, UsesConsul: true, Render: consulScript, DefinesServices: true, Steps: consulScriptSteps},
		{Name: ConsulTTL, Role: policy.Health, UsesConsul: true, Render: heartbeat.EnvFile, Daemon: heartbeat, Steps: consulTTLSteps},
		{Name: ConsulHTTP, Role: policy.Health, UsesConsul: true, Render: consulHTTP, DefinesServices: true, Daemon: relay, Steps: func(Node) []string { return nil }},
		{Name: "haproxy", Role: policy.Health, Render: haproxy, File: "haproxy.cfg", Steps: haproxySteps},
		{Name: "blackbox", Role: policy.Health, ReuseKey: true, Render: blackbox, File: "blackbox.yml", Steps: blackboxSteps},
		{Name: "prometheus", Role: policy.Metrics, ReuseKey: true, Render: prometheus, File: "prometheus.yml", Steps: prometheusSteps},
	}
}

// Lookup returns the kind of the given name.
func Lookup(name string) (Kind, error) {
	var names []string
	for _, kind := range Kinds() {
		if kind.Name == name {
			return kind, nil
		}
		names = append(names, kind.Name)
	}
	return Kind{}, fmt.Errorf("unknown checker %q: choose from %s", name, strings.Join(names, ", "))
}

// gateTarget returns the local gate as healthprobe's TARGET.
func (n Node) gateTarget(query string) string {
	listen := n.Config.Gate.Listen.Local()
	target := url.URL{Scheme: "gate", Host: listen.Addr, RawQuery: query}
	if listen.IsSocket() {
		target = url.URL{Scheme: "gate+unix", Path: listen.Addr, RawQuery: query}
	}
	return target.String()
}

// agentTarget is gateTarget for all that the agent is, server or client or both.
func (n Node) agentTarget() string {
	if n.Agent.Server == n.Agent.Client {
		return n.gateTarget("")
	}
	return n.gateTarget(n.agentMode().Query())
}

func (n Node) agentMode() nomad.Mode {
	switch {
	case n.AgentMode != "":
		return n.AgentMode
	case n.Agent.Client && !n.Agent.Server:
		return nomad.Client
	}
	return nomad.Server
}

// agentName is the name in the certificate that the gates show.
func (n Node) agentName() string { return n.Config.Agent.Region.AgentName(n.agentMode()) }

func (n Node) healthRequest() string { return policy.Health.Path() + "?" + n.agentMode().Query() }

// tcpGates returns the gates for a checker that cannot use a unix socket.
func (n Node) tcpGates() ([]string, error) {
	listen := n.Config.Gate.Listen.Local()
	switch {
	case len(n.Gates) > 0:
		return n.Gates, nil
	case n.Config.Agent.CertFile == "":
		return nil, n.Config.Errorf("this host has no agent and so no gate of its own; name the gates with --gate HOST:PORT")
	case listen.IsSocket():
		return nil, n.Config.Errorf("this checker needs a gate on TCP, and gate.listen is %s; make that HOST:PORT", listen)
	}
	return []string{listen.Addr}, nil
}

func (n Node) identityFile(name string) string { return filepath.Join(n.Identity.Dir, name) }

// probeFlags are what every healthprobe command needs to ask this node's gate.
func (n Node) probeFlags() []string {
	flags := []string{"--identity", n.Identity.Dir, "--fallback", n.Config.Agent.Address.String()}
	if timeout := n.probeTimeout(); timeout != probe.DefaultTimeout {
		flags = append(flags, "--timeout", timeout.String())
	}
	return flags
}

// The timeouts nest, so that each layer hears why the one below gave up.
func (n Node) probeTimeout() time.Duration { return n.Config.Agent.Timeout + time.Second }

func (n Node) checkerTimeout() time.Duration {
	return n.probeTimeout() + probe.FallbackTimeout + time.Second
}
