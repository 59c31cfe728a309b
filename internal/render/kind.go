// Package render makes the text with which a checker, such as Consul or
// HAProxy, asks a gate for the agent's health. It reads and writes nothing.
package render

import (
	"fmt"
	"slices"

	"github.com/healthcert/healthcert/policy"
)

// A Kind names a checker, as --checker and bootstrap.json spell it.
type Kind string

// The kinds of checker.
const (
	Consul     Kind = "consul"
	HTTP       Kind = "http"
	HAProxy    Kind = "haproxy"
	Blackbox   Kind = "blackbox"
	Prometheus Kind = "prometheus"
	// JWKS is the key publisher.
	JWKS Kind = "jwks"
)

// Kinds returns every kind.
func Kinds() []Kind { return []Kind{Consul, HTTP, HAProxy, Blackbox, Prometheus, JWKS} }

// ParseKind refuses a name that is unknown or retired.
func ParseKind(name string) (Kind, error) {
	kind := Kind(name)
	switch {
	case kind.IsRetired():
		return "", fmt.Errorf(`the checker %s is retired, because it can take a healthy agent out of DNS; `+
			`use consul, to which "healthcert up" moves a node with no gap in DNS`, kind)
	case !slices.Contains(Kinds(), kind):
		return "", fmt.Errorf("unknown checker %q: choose from %s", name, Kinds())
	default:
		return kind, nil
	}
}

// IsRetired reports whether this is an old checker, which the kind consul has replaced.
// A stored record may still name one.
func (k Kind) IsRetired() bool {
	return k == "consul-script" || k == "consul-ttl" || k == "consul-http"
}

// traits are what sets one kind apart.
type traits struct {
	role policy.Role
	// file is the name of the rendered file, in healthcert's config directory.
	file   string
	render func(Input) ([]byte, error)
	// daemon is nil for a checker that is another project's program.
	daemon *Daemon
	// steps returns what the operator must do in that other program. It may be nil.
	steps func(Input) []string
}

func (k Kind) traits() traits {
	switch k {
	case Consul:
		d := &Daemon{Command: "heartbeat", Name: "the heartbeat", args: heartbeatArgs, env: heartbeatEnv}
		return traits{role: policy.Health, file: "heartbeat.env", render: d.envFile, daemon: d}
	case HTTP:
		d := &Daemon{Command: "relay", Name: "the relay", args: relayArgs}
		return traits{role: policy.Health, file: "relay.env", render: d.envFile, daemon: d, steps: relaySteps}
	case JWKS:
		d := &Daemon{Command: "jwks", Name: "the key publisher", args: publisherArgs}
		return traits{role: policy.JWKS, file: "jwks.env", render: publisherEnvFile(d), daemon: d, steps: publisherSteps}
	case HAProxy:
		return traits{role: policy.Health, file: "haproxy.cfg", render: haproxy, steps: Input.discoverySteps}
	case Blackbox:
		return traits{role: policy.Health, file: "blackbox.yml", render: blackbox, steps: blackboxSteps}
	case Prometheus:
		return traits{role: policy.Metrics, file: "prometheus.yml", render: prometheus, steps: prometheusSteps}
	}
	return traits{}
}

// Role returns the role that the checker's identity must have.
func (k Kind) Role() policy.Role { return k.traits().role }

// FileName returns the name of the checker's file in healthcert's config directory.
func (k Kind) FileName() string { return k.traits().file }

// Render returns the text of that file.
func (k Kind) Render(in Input) ([]byte, error) { return k.traits().render(in) }

// Daemon returns the healthprobe command that is this checker, or nil if the checker is another project's program.
func (k Kind) Daemon() *Daemon { return k.traits().daemon }

// Steps returns what the operator must still do in other programs.
func (k Kind) Steps(in Input) []string {
	if steps := k.traits().steps; steps != nil {
		return steps(in)
	}
	return nil
}

// TakesGates reports whether the checker can ask other nodes' gates. The others need an agent on their own host.
func (k Kind) TakesGates() bool { return k != Consul && k != HTTP }

// GateName returns the one name that the checker accepts in the certificate of another node's gate.
func (k Kind) GateName(in Input) string {
	if k == JWKS {
		return in.ServerGateName()
	}
	return in.agentName()
}

// Listens reports whether the checker has an address, which --relay-listen sets.
func (k Kind) Listens() bool { return k == HTTP || k == JWKS }

// ReusesKey reports whether renewals must keep the key. Such a checker opens certificate
// and key separately, so a renewal between the two would give it a mismatched pair.
func (k Kind) ReusesKey() bool { return k == Blackbox || k == Prometheus }

// OnRenew returns the hook without which the checker would keep its first certificate until that expires, or nil.
func (k Kind) OnRenew() []string {
	if k == HAProxy {
		return []string{"systemctl", "try-reload-or-restart", "haproxy"}
	}
	return nil
}
