package bootstrap

import (
	"cmp"
	"fmt"
	"os"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
)

// decideIfAgent sets NoAgent, from the flags or else from the existing config.
func (p *Plan) decideIfAgent() error {
	hadNone := p.Existing != nil && !p.Existing.HasAgent()
	p.NoAgent = p.AgentCA != "" || hadNone && len(p.NomadConfig) == 0
	switch {
	case !p.NoAgent && p.Region != "":
		return Usagef("--region needs --agent-ca; a node with an agent takes its region from Nomad's config")
	case p.NoAgent && p.Existing != nil && !hadNone:
		return Usagef(`--agent-ca is for a host with no agent, and %s is for a node that has one; leave it out, or first run "healthcert down --purge"`, p.ConfigPath)
	}
	return nil
}

// describeRemoteAgents is readAgent for a host that has none. All that it knows of the agents is their CA and their region.
func (p *Plan) describeRemoteAgents() error {
	for _, flag := range []struct {
		name  string
		given bool
	}{
		{"nomad-config", len(p.NomadConfig) > 0}, {"node-ca", p.NodeCA}, {"allow", len(p.Allow) > 0}, {"gate-listen", p.GateListen != ""},
		{"relay-listen", p.RelayListen != ""}, {"consul-config-dir", p.ConsulConfigDir != ""}, {"consul-token-file", p.ConsulTokenFile != ""},
	} {
		if flag.given {
			return Usagef("--%s is for a node with an agent and a gate, and this host has neither; leave it out", flag.name)
		}
	}
	p.Choices = p.Choices.Or(p.Previous.Choices).Or(record.Choices{Checker: checker.HAProxy})
	if p.Existing != nil {
		p.AgentCA, p.Region = cmp.Or(p.AgentCA, p.Existing.Agent.CAFile), cmp.Or(p.Region, p.Existing.Agent.Region.String())
	}
	region, err := nomad.ParseRegion(cmp.Or(p.Region, "global"))
	if err != nil {
		return UsageError{fmt.Errorf("--region: %w", err)}
	}
	hostname, _ := os.Hostname() // an empty name is refused later, with word of --node
	p.Agent = nomadconf.Agent{Name: hostname, Region: region}
	p.Agent.TLS.CAFile = p.AgentCA
	return nil
}
