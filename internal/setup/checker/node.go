package checker

import (
	"cmp"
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

// A Node is everything that a checker's config depends on.
type Node struct {
	Config   *config.Config
	Identity config.Identity
	Agent    nomadconf.Agent
	// Probe is the path of healthprobe.
	Probe string
	// ConsulToken goes into service definitions, and ConsulTokenFile to the heartbeat.
	ConsulToken, ConsulTokenFile string
	// RelayListen overrides the relay's default address.
	RelayListen string
	// Gates are HOST:PORT of the gates to ask over the network; by default, this node's.
	Gates []string
	// Discovery, if set, takes the place of Gates.
	Discovery *Discovery
	// Publisher is for the kind JWKS alone.
	Publisher Publisher
	// AgentMode is the mode of the agents behind those gates; by default, this node's.
	AgentMode nomad.Mode
}

// gateTarget returns this node's gate as a TARGET argument of healthprobe.
func (n Node) gateTarget(query string) string {
	listen := n.Config.Gate.Listen.Local()
	target := url.URL{Scheme: "gate", Host: listen.Addr, RawQuery: query}
	if listen.IsSocket() {
		target = url.URL{Scheme: "gate+unix", Path: listen.Addr, RawQuery: query}
	}
	return target.String()
}

// agentTarget returns the TARGET that checks the whole agent: its one mode, or both
// if it is a server and a client.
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

// agentName returns the DNS name in the certificate that the gates present.
func (n Node) agentName() string {
	name, region := n.Config.Agent.ServerName, n.Config.Agent.Region
	if mode := nomadconf.ModeOf(name, region); mode != "" && n.AgentMode != "" {
		return string(n.AgentMode) + strings.TrimPrefix(name, string(mode))
	}
	return cmp.Or(name, region.AgentName(n.agentMode()))
}

func (n Node) healthRequest() string { return policy.Health.Path() + "?" + n.agentMode().Query() }

// tcpGates returns the gates for a checker that cannot use a unix socket.
func (n Node) tcpGates() ([]string, error) {
	listen := n.Config.Gate.Listen.Local()
	switch {
	case len(n.Gates) > 0:
		return n.Gates, nil
	case !n.Config.HasAgent():
		return nil, n.Config.Errorf("this host has no agent and so no gate of its own; name the gates with --gate HOST:PORT")
	case listen.IsSocket():
		return nil, n.Config.Errorf("this checker needs a gate on TCP, and gate.listen is %s; make that HOST:PORT", listen)
	}
	return []string{listen.Addr}, nil
}

func (n Node) identityFile(name string) string { return filepath.Join(n.Identity.Dir, name) }

// probeFlags returns the flags that every healthprobe command needs to ask this node's gate.
func (n Node) probeFlags() []string {
	flags := []string{"--identity", n.Identity.Dir, "--fallback", n.Config.Agent.Address.String()}
	if name := n.Config.Agent.ServerName; name != "" {
		flags = append(flags, "--server-name", name)
	}
	if timeout := n.probeTimeout(); timeout != probe.DefaultTimeout {
		flags = append(flags, "--timeout", timeout.String())
	}
	return flags
}

// probeTimeout is longer than the gate's timeout, so that the probe hears why the gate gave up.
func (n Node) probeTimeout() time.Duration { return n.Config.Agent.Timeout + time.Second }

// checkerTimeout is longer than the probe can take, so that the checker hears why the probe gave up.
func (n Node) checkerTimeout() time.Duration {
	return n.probeTimeout() + probe.FallbackTimeout + time.Second
}
