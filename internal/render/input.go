package render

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

// An Input is everything that one checker's file depends on.
type Input struct {
	Config   *config.Config
	Identity config.Identity
	Agent    nomadconf.Agent
	// Loopback is the machine's loopback address.
	Loopback string
	// ConsulTokenFile holds the heartbeat's token.
	ConsulTokenFile string
	// Listen overrides the default address of the relay or the key publisher.
	Listen string
	// Gates are HOST:PORT of the gates to ask; by default, this node's.
	Gates []string
	// Discovery, if set, takes the place of Gates.
	Discovery *Discovery
	// AgentMode is the mode of the agents behind those gates; by default, this node's.
	AgentMode nomad.Mode
}

// gateTarget returns this node's gate as a TARGET argument of healthprobe.
func (in Input) gateTarget(query string) string {
	listen := in.Config.Gate.Listen.Via(in.Loopback)
	target := url.URL{Scheme: "gate", Host: listen.Addr, RawQuery: query}
	if listen.IsSocket() {
		target = url.URL{Scheme: "gate+unix", Path: listen.Addr, RawQuery: query}
	}
	return target.String()
}

// agentTarget returns the TARGET that checks the whole agent: its one mode, or both
// if it is a server and a client.
func (in Input) agentTarget() string {
	if in.Agent.Server == in.Agent.Client {
		return in.gateTarget("")
	}
	return in.gateTarget(in.agentMode().Query())
}

func (in Input) agentMode() nomad.Mode {
	switch {
	case in.AgentMode != "":
		return in.AgentMode
	case in.Agent.Client && !in.Agent.Server:
		return nomad.Client
	}
	return nomad.Server
}

// agentName returns the DNS name in the certificate that the gates present.
func (in Input) agentName() string {
	name, region := in.Config.Agent.ServerName, in.Config.Agent.Region
	if mode := nomadconf.ModeOf(name, region); mode != "" && in.AgentMode != "" {
		return string(in.AgentMode) + strings.TrimPrefix(name, string(mode))
	}
	return cmp.Or(name, region.AgentName(in.agentMode()))
}

// GateNameOf returns the name that the gates of one type of agent present.
func (in Input) GateNameOf(mode nomad.Mode) string {
	in.AgentMode = mode
	return in.agentName()
}

func (in Input) healthRequest() string { return policy.Health.Path() + "?" + in.agentMode().Query() }

// tcpGates returns the gates for a checker that cannot use a unix socket.
func (in Input) tcpGates() ([]string, error) {
	listen := in.Config.Gate.Listen.Via(in.Loopback)
	switch {
	case len(in.Gates) > 0:
		return in.Gates, nil
	case !in.Config.HasAgent():
		return nil, in.Config.Errorf("this host has no agent and so no gate of its own; name the gates with --gate HOST:PORT")
	case listen.IsSocket():
		return nil, in.Config.Errorf("this checker needs a gate on TCP, and gate.listen is %s; make that HOST:PORT", listen)
	}
	return []string{listen.Addr}, nil
}

func (in Input) identityFile(name string) string { return filepath.Join(in.Identity.Dir, name) }

// probeFlags returns the flags that every healthprobe command needs to ask this node's gate.
func (in Input) probeFlags() []string {
	flags := []string{"--identity", in.Identity.Dir, "--fallback", in.Config.Agent.Address.String()}
	if name := in.Config.Agent.ServerName; name != "" {
		flags = append(flags, "--server-name", name)
	}
	if timeout := in.probeTimeout(); timeout != probe.DefaultTimeout {
		flags = append(flags, "--timeout", timeout.String())
	}
	return flags
}

// probeTimeout is longer than the gate's timeout, so that the probe hears why the gate gave up.
func (in Input) probeTimeout() time.Duration { return in.Config.Agent.Timeout + time.Second }

// CheckerTimeout is longer than the probe can take, so that the checker hears why the probe gave up.
func (in Input) CheckerTimeout() time.Duration {
	return in.probeTimeout() + probe.FallbackTimeout + time.Second
}
