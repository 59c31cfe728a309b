package bootstrap

import (
	"github.com/hashicorp/hcl/v2/hclwrite"
	"github.com/zclconf/go-cty/cty"
)

// editAgent sets the agent block's keys from Nomad's config.
func (p *Plan) editAgent(root *hclwrite.Body) {
	agent, _ := ensureBlock(root, "agent")
	if !p.NoAgent {
		setString(agent, "address", p.Agent.Local.HTTP.String())
	}
	setString(agent, "region", p.Agent.Region.String())
	setString(agent, "ca_file", p.Agent.TLS.CAFile)
	if !p.NoAgent {
		setString(agent, "cert_file", p.Agent.TLS.CertFile)
		setString(agent, "key_file", p.Agent.TLS.KeyFile)
		p.editAgentTLS(agent)
	}
}

// editAgentTLS sets the agent block's optional TLS keys, and removes those that Nomad no longer calls for.
func (p *Plan) editAgentTLS(agent *hclwrite.Body) {
	set := func(key string, value cty.Value, wanted bool) {
		if wanted {
			agent.SetAttributeValue(key, value)
		} else {
			agent.RemoveAttribute(key)
		}
	}
	tls := p.Agent.TLS
	var suites []cty.Value
	for _, name := range tls.CipherSuites {
		suites = append(suites, cty.StringVal(name))
	}
	set("server_name", cty.StringVal(p.serverName), p.serverName != "")
	set("tls_min_version", cty.StringVal(tls.MinVersion), tls.MinVersion != "")
	set("tls_cipher_suites", cty.TupleVal(suites), tls.CipherSuites != nil)
}
