// Package checker renders the config with which a checker, such as Consul or
// HAProxy, asks the gate for the agent's health. It does no I/O.
package checker

import (
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/policy"
)

// A Kind names a checker, as --checker and bootstrap.json spell it. One that comes
// from a flag or a file may be unknown to this release; Lookup says so.
type Kind string

// The kinds of checker.
const (
	Consul       Kind = "consul"
	HTTP         Kind = "http"
	ConsulScript Kind = "consul-script"
	ConsulTTL    Kind = "consul-ttl"
	ConsulHTTP   Kind = "consul-http"
	HAProxy      Kind = "haproxy"
	Blackbox     Kind = "blackbox"
	Prometheus   Kind = "prometheus"
	// JWKS is the key publisher. It checks no health, so it can run beside any other kind.
	JWKS Kind = "jwks"

	// Default is the kind of a plan whose caller skips ChooseDefaults. No command sets a node up that way.
	Default = ConsulScript
)

// UsesConsul reports whether the checker puts checks on this node's services in Consul.
func (k Kind) UsesConsul() bool {
	return k == Consul || k == ConsulScript || k == ConsulTTL || k == ConsulHTTP
}

// Attaches reports whether the checker is a heartbeat, which needs Nomad to register itself.
func (k Kind) Attaches() bool { return k == Consul || k == ConsulTTL }

// AsksGates reports whether the checker connects to gates itself, which may be other nodes'.
func (k Kind) AsksGates() bool { return k == HAProxy || k == Blackbox || k == Prometheus }

// header starts each rendered file that can hold a comment. Bootstrap recognises its own files by it.
const header = "# Written by healthcert.\n"

// A Spec says what one kind of checker needs, and how to render its config.
type Spec struct {
	Kind Kind
	// Role is the role that the checker's identity must have.
	Role policy.Role
	// ReuseKey is true if renewals must keep the key. Such a checker opens certificate
	// and key separately, so a renewal between the two would give it a mismatched pair.
	ReuseKey bool
	// Render returns the checker's config.
	Render func(Node) ([]byte, error)
	// DefinesServices is true if that config is a Consul file that registers the
	// agent's services in Nomad's place. Nomad then needs NomadDropIn.
	DefinesServices bool
	// File, if set, is the name under which bootstrap writes that config to
	// healthcert's config directory, for the operator to merge into the checker's.
	File string
	// Daemon is the healthprobe command that must keep running, or nil.
	Daemon *Daemon
	// Steps returns what the operator must still do, apart from starting the daemon.
	Steps func(Node) []string
}

// HealthLabel is the label of the health identity that set-up gives every node with an agent.
const HealthLabel = "consul"

// Label returns the label of the identity that set-up gives this checker.
func (s Spec) Label(hasAgent bool) string {
	if s.Role == policy.Health && hasAgent {
		return HealthLabel
	}
	return string(s.Kind)
}

// Specs returns the Spec of every kind.
func Specs() []Spec {
	none := func(Node) []string { return nil }
	heartbeat := &Daemon{Command: "heartbeat", args: heartbeatArgs, env: consulEnv}
	relay := &Daemon{Command: "relay", args: relayArgs, env: none}
	failSafe := &Daemon{Command: "heartbeat", args: failSafeArgs, env: consulEnv}
	balancerRelay := &Daemon{Command: "relay", args: balancerRelayArgs, env: none}
	publisher := &Daemon{Command: "jwks", HasSocket: true, args: publisherArgs, env: none}
	return []Spec{
		{Kind: Consul, Role: policy.Health, Render: failSafe.EnvFile, Daemon: failSafe, Steps: heartbeatSteps},
		{Kind: HTTP, Role: policy.Health, Render: balancerRelay.EnvFile, Daemon: balancerRelay, Steps: balancerSteps},
		{Kind: ConsulScript, Role: policy.Health, Render: consulScript, DefinesServices: true, Steps: consulScriptSteps},
		{Kind: ConsulTTL, Role: policy.Health, Render: heartbeat.EnvFile, Daemon: heartbeat, Steps: heartbeatSteps},
		{Kind: ConsulHTTP, Role: policy.Health, Render: consulHTTP, DefinesServices: true, Daemon: relay, Steps: none},
		{Kind: HAProxy, Role: policy.Health, Render: haproxy, File: "haproxy.cfg", Steps: haproxySteps},
		{Kind: Blackbox, Role: policy.Health, ReuseKey: true, Render: blackbox, File: "blackbox.yml", Steps: blackboxSteps},
		{Kind: Prometheus, Role: policy.Metrics, ReuseKey: true, Render: prometheus, File: "prometheus.yml", Steps: prometheusSteps},
		{Kind: JWKS, Role: policy.JWKS, Render: renderPublisher(publisher), Daemon: publisher, Steps: publisherSteps},
	}
}

// Lookup returns the Spec of a kind, or an error that lists the known kinds.
func Lookup(kind Kind) (Spec, error) {
	var names []string
	for _, spec := range Specs() {
		if spec.Kind == kind {
			return spec, nil
		}
		names = append(names, string(spec.Kind))
	}
	return Spec{}, fmt.Errorf("unknown checker %q: choose from %s", kind, strings.Join(names, ", "))
}
