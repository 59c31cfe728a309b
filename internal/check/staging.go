package check

import (
	"context"
	"maps"
	"slices"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad"
)

// This file holds the checks of a node on its way from verify_https_client off to on.

const (
	answersAnyone = "Nomad has verify_https_client off, so it answers anyone, with or without a certificate"
	notLoaded     = "Nomad's files have verify_https_client on, but the running agent has not loaded that, " +
		"so it answers anyone"
)

// mayBeOpen refuses an "up" beside an agent that needs no client certificate, unless the node is staged.
// Bootstrap only warns, since Nomad's config may still change before Nomad starts.
func mayBeOpen(_ context.Context, p node.Plan) []node.Finding {
	r := ask(toNomad, "verify_https_client")
	isOnInFiles, loaded := p.Facts.Agent.TLS.VerifyHTTPSClient, p.Facts.RunsWithVerify()
	stage := setUpWithout(p) + " --stage"
	switch {
	case !p.Spec.HasAgent || p.IsStaged() || loaded == nomad.On:
		return nil
	case isOnInFiles && loaded == nomad.Off:
		return one(r.fail(restartNomad+", or to set the node up before that: "+stage, notLoaded))
	case isOnInFiles:
		return nil
	case p.Spec.Goal == node.Up:
		return one(r.fail(stage, answersAnyone+". With --stage, the node is set up first, and the setting goes on later"))
	}
	return one(r.note(`"healthcert verify" will fail until it is on, unless you add --stage`, answersAnyone))
}

// rpcHasTLS refuses a server on which up could not prove that an identity is confined. Staging does not excuse that.
func rpcHasTLS(_ context.Context, p node.Plan) []node.Finding {
	agent := p.Facts.Agent
	if !p.Facts.KnowsNomad() || !agent.Server || agent.TLS.RPC {
		return nil
	}
	return one(ask(toNomad, "settings").fail("set rpc = true in the tls block of every agent, and restart them",
		"this server has TLS off on its RPC port, which gives anyone what verify_https_client would deny"))
}

// settingStaysOn says what is left on a staged node. On any other, it checks that a restart
// of Nomad would not turn verify_https_client off. Confinement finds an agent that has it off now.
func settingStaysOn(_ context.Context, p node.Plan) []node.Finding {
	r := ask(toNomad, "verify_https_client")
	isOffInFiles := p.Facts.KnowsNomad() && !p.Facts.Agent.TLS.VerifyHTTPSClient
	switch {
	case p.IsStaged() && p.Facts.RunsWithVerify() == nomad.Off:
		return one(r.note(p.StepToEndStaging(), "the node is staged, and Nomad still answers anyone"))
	case p.IsStaged():
		return one(r.note(p.StepToEndStaging(), "the node is still staged"))
	case isOffInFiles && p.Facts.RunsWithVerify() == nomad.On:
		return one(r.fail("turn it on in Nomad's tls block, or if you mean to go back, run "+stageAgain(p),
			"the running agent has verify_https_client on, but its files have it off, "+
				"so it will answer anyone after its next restart"))
	}
	return nil
}

// stageAgain returns the command that stages a node which is set up.
func stageAgain(p node.Plan) string {
	if p.Spec.IsUnitConfig && p.Systemd.Running {
		return p.Spec.Command("healthcert", "up", "--stage")
	}
	return p.Spec.Command("healthcert", "up", "--no-start", "--stage")
}

// openPortRemedy is the remedy for an agent whose HTTP port has answered an identity.
func openPortRemedy(p node.Plan) string {
	fix := "turn on verify_https_client in Nomad's tls block, and restart Nomad"
	if p.Facts.RunsWithVerify() != nomad.Off {
		return fix
	}
	if p.Facts.Agent.TLS.VerifyHTTPSClient {
		fix = restartNomad + ", since it has not loaded the verify_https_client of its files"
	}
	if p.Spec.Stored.IsByHand() {
		return fix
	}
	return fix + "; or to allow this for now, run " + stageAgain(p)
}

// noStaleNomadCheck finds the HTTP check that Nomad registers for itself while verify_https_client is off. Only a clean
// stop of Nomad removes it, so it stays when the setting goes on by a reload or after a kill. Its status does not
// matter here, since it goes on passing until Consul next runs it.
func noStaleNomadCheck(ctx context.Context, p node.Plan) (findings []node.Finding) {
	seen := p.Facts.Consul
	if p.Facts.RunsWithVerify() != nomad.On || seen.Err != nil || len(seen.Local.Services) == 0 {
		return nil
	}
	var checks map[string]consul.Check
	err := seen.Reader.Use(func(client *consul.Client) (err error) {
		checks, err = client.LocalChecks(ctx, consul.NomadCheckPrefix)
		return err
	})
	if err != nil {
		return one(consulFailure(p, seen.Reader, err))
	}
	hasNomadsCheck := func(s consul.Service) bool {
		isOnService := func(c consul.Check) bool { return c.ServiceID == s.ID }
		return slices.ContainsFunc(slices.Collect(maps.Values(checks)), isOnService)
	}
	for _, want := range p.Facts.Agent.Services() {
		own, _ := registrationsOf(want, p)
		if want.Listener == nomad.HTTP && slices.ContainsFunc(own, hasNomadsCheck) {
			findings = append(findings, ask(toConsul, dnsName(want)).fail(restartNomad,
				"Nomad's own HTTP check is left from when verify_https_client was off. "+
					"It has no client certificate, so it fails and keeps the healthy agent out of DNS"))
		}
	}
	return findings
}
