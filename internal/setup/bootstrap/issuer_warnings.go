package bootstrap

import (
	"fmt"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/caconfig"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// warnAboutIssuer warns of Vault and step-ca settings that work now, but are less
// safe than they look or will fail at the first renewal.
func (p *Plan) warnAboutIssuer(issuer config.Issuer, name policy.Name) {
	if issuer.Local != nil {
		return
	}
	if issuer.UsesAgentCert() && !p.agentCertNamesNode(name, issuer) {
		p.log.Warn(fmt.Sprintf("the agent's certificate does not name this node, so the CA cannot tell this node from others by it, and any agent may be able to get this node's identity; add the DNS name %s to it, or use a login of the node's own", name.Host()),
			"cert_file", p.Agent.TLS.CertFile)
	}
	if v := issuer.Vault; v != nil {
		p.warnAboutVault(v)
	}
	if _, err := readDelegate(p.delegateDir()); err == nil {
		p.log.Warn("the delegate is no longer used, but can still sign for this node; remove it", "dir", p.delegateDir())
	}
}

// warnAboutRevocation warns where one node could take a load balancer down by revoking its identity.
func (p *Plan) warnAboutRevocation() {
	if p.config.Issuer.StepCA != nil && len(p.config.Revocation.Sources) > 0 {
		p.log.Warn("step-ca lets every provisioner revoke every certificate, so through its CRL any node can have all gates refuse a load balancer; to rule that out, give load balancers a delegate")
	}
}

// agentCertNamesNode reports whether the CA can tell this node from others by the agent's
// certificate. step-ca's template needs one exact DNS name. For Vault, any name that
// starts with the node's will do.
func (p *Plan) agentCertNamesNode(name policy.Name, issuer config.Issuer) bool {
	pair, err := pemfile.ReadPair(p.Agent.TLS.CertFile, p.Agent.TLS.KeyFile)
	if err != nil {
		return false
	}
	cert := pair.Leaf()
	if issuer.StepCA != nil {
		return slices.ContainsFunc(cert.DNSNames, func(host string) bool {
			return strings.EqualFold(host, name.Host()) && !caconfig.IsShared(host, name.Region())
		})
	}
	return slices.ContainsFunc(append(cert.DNSNames, cert.Subject.CommonName), func(host string) bool {
		return strings.HasPrefix(strings.ToLower(host)+".", name.Node()+".") && host != "localhost" && !caconfig.IsShared(host, name.Region())
	})
}

func (p *Plan) warnAboutVault(v *config.VaultIssuer) {
	var inUse []string
	for variable, used := range map[string]bool{
		"VAULT_ADDR":      v.Address == "",
		"VAULT_CACERT":    v.CAFile == "",
		"VAULT_NAMESPACE": v.Namespace == "",
		"VAULT_TOKEN":     v.Auth.Method == config.AuthToken && v.Auth.TokenFile == "",
	} {
		if used && os.Getenv(variable) != "" {
			inUse = append(inUse, variable)
		}
	}
	if slices.Sort(inUse); len(inUse) > 0 {
		p.log.Warn("the renewer's service will not inherit these variables; put them in the issuer block, or in the service's environment", "variables", strings.Join(inUse, " "))
	}
	if u, err := url.Parse(v.Address); err == nil && u.Scheme == "http" && !isLoopback(u.Hostname()) {
		p.log.Warn("this node's Vault credential will cross the network in the clear; use an https:// address", "address", v.Address)
	}
}
