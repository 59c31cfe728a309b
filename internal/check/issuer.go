package check

import (
	"context"
	"net/url"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render/caconfig"
)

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
		findings = append(findings, vaultSettings(r, c.Issuer.Vault, p.Spec)...)
	}
	return findings
}

func vaultSettings(r row, v *config.VaultIssuer, s node.Spec) (findings []node.Finding) {
	// This is for a set-up that leaves starting the renewer to the operator. Any other has ignored the shell.
	names := slices.DeleteFunc(v.VariablesInUse(), func(name string) bool { return !s.Variables.IsFromShell(name) })
	if len(names) > 0 {
		place := "the issuer block, or in the service's environment"
		if s.IsUnitConfig {
			place = node.WhereVariablesGo
		}
		findings = append(findings, r.note("put them in "+place,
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

// signerCanSign reports an installed delegate or node CA that can no longer sign, before a renewal needs it.
func signerCanSign(_ context.Context, p node.Plan) []node.Finding {
	if p.Facts.Issuer.Err == nil {
		return nil
	}
	problem := node.ProblemsOf(p.Facts.Issuer.Err)[0]
	return one(ask(toIssuer, "sign").fail(problem.Fix, "%s", problem.What))
}

// delegateIsSealed notes a delegate on this host that has no seal. That is no failure:
// the delegate works, and only the holder of the CA's key can replace it.
func delegateIsSealed(_ context.Context, p node.Plan) []node.Finding {
	local := p.Config().Issuer.Local
	if local == nil {
		return nil
	}
	certs, _ := pemfile.Certificates(local.CertFile) // other checks report a signer that cannot be read
	if !slices.ContainsFunc(certs, delegate.LacksSeal) {
		return nil
	}
	return one(ask(toIssuer, "seal").note("to seal it, "+replaceDelegate(p),
		"the delegate is not sealed, so a Java server that trusts its CA would accept a client certificate from it"))
}
