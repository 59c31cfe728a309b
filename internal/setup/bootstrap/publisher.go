package bootstrap

import (
	"cmp"
	"fmt"
	"os"
	"slices"

	"github.com/hashicorp/hcl/v2/hclwrite"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/policy"
)

// readPublisherFlags gives --gate, --relay-listen and --group to the key publisher, if this run is about it. A node
// that has another checker keeps that one too: losing its health checks would be no part of what was asked for.
func (p *Plan) readPublisherFlags() {
	if cmp.Or(p.Checker, p.Previous.Checker) != checker.JWKS {
		return
	}
	p.Publisher = checker.Publisher{Gates: p.Gates, Listen: p.RelayListen}
	p.Gates, p.RelayListen = nil, ""
	if p.Previous.Checker != checker.JWKS && (p.Previous.Up || len(p.Previous.Files) > 0) {
		p.addsPublisher, p.publisherGroup = true, p.Group
		p.Checker, p.Group = p.Previous.Checker, ""
	}
}

// publishesBeside reports whether the key publisher runs beside another checker. It stays
// for as long as the config has its identity, since logins to Vault depend on it.
func (p *Plan) publishesBeside() bool {
	return p.Checker != checker.JWKS && (p.addsPublisher || checker.Publishes(p.Existing))
}

// editPublisherIdentity adds the identity of a publisher that runs beside another checker.
func (p *Plan) editPublisherIdentity(root *hclwrite.Body) {
	identity, isNew := ensureBlock(root, "identity", string(checker.JWKS))
	name := p.publisherGroup
	if isNew {
		setString(identity, "role", string(policy.JWKS))
		if _, err := group.Lookup(checker.DaemonGroup); err == nil && os.Geteuid() == 0 {
			name = cmp.Or(name, checker.DaemonGroup)
		}
	}
	if name != "" {
		setString(identity, "group", name)
	}
}

// planPublisher plans the publisher's file and steps, whether it runs alone or beside another checker.
func (p *Plan) planPublisher() (err error) {
	spec, n := p.Spec, p.Target
	if p.publishesBeside() {
		spec, _ = checker.Lookup(checker.JWKS)
		if n, err = p.checkerNode(spec); err != nil {
			return err
		}
		p.Beside = &n
		p.CheckerSteps = append(p.CheckerSteps, spec.Steps(n)...)
	}
	if _, err := n.PublisherGates(); err != nil {
		return UsageError{err}
	}
	if len(p.Publisher.Gates) > 0 {
		p.CheckerSteps = slices.Insert(p.CheckerSteps, 0, fmt.Sprintf("On each Nomad server whose gate this host asks, add to healthcert up: --allow %s=%s", policy.JWKS, p.config.Node))
	}
	if at, _ := network.ParseHostPort(p.Publisher.Address()); at.Port >= jwks.FirstOpenPort {
		p.log.Warn("while the key publisher is down, any local user can take its port and log in as any job; choose a port below 1024")
	}
	if at := p.Publisher.Address(); at != checker.DefaultPublisherAddress && p.ConfigPath == config.DefaultPath {
		p.log.Warn(`the packaged socket must listen at ` + at + ` too; set ListenStream= in "systemctl edit healthprobe-jwks.socket"`)
	}
	return nil
}
