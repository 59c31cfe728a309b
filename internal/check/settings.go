package check

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/url"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/internal/render/caconfig"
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
	if !agent.TLS.VerifyHTTPSClient {
		add(r.note(`"healthcert verify" will fail until it is on`,
			"Nomad has verify_https_client off, so it answers anyone, with or without a certificate"))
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

// issuerSettings notes settings that work now, but are less safe than they look or will fail at the first renewal.
func issuerSettings(_ context.Context, p node.Plan) (findings []node.Finding) {
	r := ask(toIssuer, "settings")
	c := p.Config()
	add := func(f node.Finding) { findings = append(findings, f) }
	for _, warning := range p.Facts.Issuer.Warnings {
		add(r.note("", "%s", warning))
	}
	if c.Issuer.Local != nil {
		return findings
	}
	if p.Facts.Have.Signer.Key != nil {
		add(r.note("remove "+p.Spec.DelegateDir(), "the delegate is no longer used, but can still sign for this node"))
	}
	if c.Issuer.UsesAgentCert() && !agentCertNamesNode(p) {
		add(r.note("add the DNS name "+p.Facts.Name.Host()+" to it, or use a login of the node's own",
			"the agent's certificate does not name this node, so the CA cannot tell this node from others by %s, "+
				"and any agent may be able to get this node's identity", c.Agent.CertFile))
	}
	if c.Issuer.StepCA != nil && len(c.Revocation.Sources) > 0 {
		add(r.note("to rule that out, give load balancers a delegate",
			"step-ca lets every provisioner revoke every certificate, "+
				"so through its CRL any node can have all gates refuse a load balancer"))
	}
	if c.Issuer.Vault != nil {
		findings = append(findings, vaultSettings(r, c.Issuer.Vault)...)
	}
	return findings
}

func vaultSettings(r row, v *config.VaultIssuer) (findings []node.Finding) {
	if names := v.VariablesInUse(); len(names) > 0 {
		findings = append(findings, r.note("put them in the issuer block, or in the service's environment",
			"the renewer's service will not inherit these variables: %s", strings.Join(names, " ")))
	}
	address, err := url.Parse(v.Address)
	if err == nil && address.Scheme == "http" && !network.IsLoopback(address.Hostname()) {
		findings = append(findings, r.note("use an https:// address",
			"this node's Vault credential will cross the network in the clear, to %s", v.Address))
	}
	return findings
}

// agentCertNamesNode reports whether the CA can tell this node from others by the agent's certificate.
// step-ca's template needs one exact DNS name. For Vault, any name that starts with the node's will do.
func agentCertNamesNode(p node.Plan) bool {
	c, name := p.Config(), p.Facts.Name
	pair, err := pemfile.ReadPair(c.Agent.CertFile, c.Agent.KeyFile)
	if err != nil {
		return false
	}
	cert := pair.Leaf()
	if c.Issuer.StepCA != nil {
		return slices.ContainsFunc(cert.DNSNames, func(host string) bool {
			return strings.EqualFold(host, name.Host()) && !caconfig.IsShared(host, name.Region())
		})
	}
	return slices.ContainsFunc(append(cert.DNSNames, cert.Subject.CommonName), func(host string) bool {
		startsWithNode := strings.HasPrefix(strings.ToLower(host)+".", name.Node()+".")
		return startsWithNode && host != "localhost" && !caconfig.IsShared(host, name.Region())
	})
}
