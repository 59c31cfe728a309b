package check

import (
	"context"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// nomadSettings finds settings of Nomad's that keep a checker from working, or that healthcert does not follow.
func nomadSettings(_ context.Context, p node.Plan) (findings []node.Finding) {
	r := ask(toNomad, "settings")
	agent := p.Facts.Agent
	add := func(f node.Finding) { findings = append(findings, f) }
	usesRelayListen := func(c node.Checker) bool { return c.Listen == p.Spec.RelayListen }
	if p.Spec.RelayListen != "" && !slices.ContainsFunc(p.Spec.Checkers, usesRelayListen) {
		add(r.note("", "--relay-listen is ignored: it is for the checkers http and jwks"))
	}
	if !p.Spec.HasAgent {
		return findings
	}
	given := p.Spec.NomadConfig
	if len(given) > 0 && !slices.Equal(given, p.Facts.Launch.Config) {
		add(r.note("", "%s runs with the -config paths %q, which count in place of --nomad-config",
			node.NomadUnit, p.Facts.Launch.Config))
	}
	if !p.Spec.Has(render.Consul) {
		return findings
	}
	for _, warning := range agent.Warnings {
		add(r.note("", "%s", warning))
	}
	if err := agent.Consul.EnvironmentErr; err != nil {
		add(r.note("", "Nomad's CONSUL_* variables are unknown: %v", err))
	}
	if agent.Consul.UsesPassword {
		add(r.note("give the heartbeat CONSUL_HTTP_AUTH, in a file of its own that only root can read",
			"Nomad logs in to Consul with a password"))
	}
	if !agent.Consul.AutoAdvertise {
		add(r.fail("remove that setting and restart Nomad, or choose another --checker",
			"%s turns consul.auto_advertise off, so Nomad registers no service to put a check on",
			agent.Consul.AutoAdvertiseFile))
	}
	return findings
}

// allowedHosts notes the two ways in which --allow can leave a load balancer locked out.
func allowedHosts(_ context.Context, p node.Plan) (findings []node.Finding) {
	r := ask(toGate, "allow")
	gate := p.Config().Gate
	host, _, _ := net.SplitHostPort(gate.Listen.Addr)
	isLocal := gate.Listen.IsSocket() || network.IsLoopback(host)
	namedNodes := slices.Concat(slices.Collect(maps.Values(p.Spec.Allow))...)
	if isLocal && len(namedNodes) > 0 {
		findings = append(findings, r.note("add --gate-listen with an address of this node",
			"the gate listens on %s, which no other host can reach", gate.Listen))
	}
	before := p.Spec.Stored.Config
	if before == nil {
		return findings
	}
	for _, name := range before.Gate.Allowed {
		_, isRoleReplaced := p.Spec.Allow[name.Role()]
		if isRoleReplaced && name.Node() != before.Node && !slices.Contains(gate.Allowed, name) {
			fix := fmt.Sprintf("to keep it, add --allow %s=%s", name.Role(), name.Node())
			findings = append(findings, r.note(fix, "the gate will no longer admit %s", name))
		}
	}
	return findings
}
