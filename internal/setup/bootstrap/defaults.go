package bootstrap

import (
	"context"
	"os"
	"os/exec"

	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/look"
)

// ChooseDefaults chooses the issuer, the checker and the group where neither the flags nor an earlier run did.
// It goes between Read and Complete. flags are the options that Read was given, and packaged is true if the
// caller will start the packaged units.
func (p *Plan) ChooseDefaults(ctx context.Context, flags Options, packaged bool) {
	namesIssuer := p.CAKey != "" || p.Delegate != "" || p.IssuerConfig != "" || p.NodeCA
	if !namesIssuer && p.Existing == nil && !p.NoAgent {
		p.NodeCA = true
		p.log.Warn("no issuer was named, so this node gets a CA of its own, as with --node-ca")
	}
	p.Checker = p.chooseChecker(ctx, flags)
	p.Group = p.chooseGroup(packaged)
}

// chooseChecker returns the checker that the flag names, or that the node has, or that suits it.
func (p *Plan) chooseChecker(ctx context.Context, flags Options) checker.Kind {
	had, _ := checker.Lookup(p.Previous.Checker)
	// Going back to a file of Consul's once it is undone would need a restart of Nomad.
	undone := had.DefinesServices && len(p.Previous.Files) == 0
	switch {
	case flags.Checker != "" || p.NoAgent || p.Previous.Exists() && !undone:
		return p.Checker
	case flags.ConsulConfigDir != "" || p.Agent.Consul.Mentioned || consulIsInstalled():
		return checker.Consul
	case look.ConsulAnswers(ctx, p.Agent):
		return checker.Consul
	}
	return checker.HTTP
}

// consulIsInstalled finds Consul at first boot, when it does not run yet.
func consulIsInstalled() bool {
	_, err := exec.LookPath("consul")
	return err == nil
}

// chooseGroup returns the group of whoever runs the check, or "" to leave the identity's group as it is.
func (p *Plan) chooseGroup(packaged bool) string {
	keep := p.ExistingGroup() != "" && (!packaged || p.Checker == p.Previous.Checker)
	if p.Group != "" || keep || os.Geteuid() != 0 {
		return p.Group
	}
	name := checker.DaemonGroup
	if spec, _ := checker.Lookup(p.Checker); p.Checker == checker.ConsulScript {
		name = "consul"
	} else if spec.Daemon == nil {
		return ""
	}
	if _, err := group.Lookup(name); err != nil {
		return ""
	}
	return name
}
