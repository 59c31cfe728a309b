package check

import (
	"context"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// withoutHeartbeat checks the agent's services on a node that lacks the checker consul.
func withoutHeartbeat(_ context.Context, p node.Plan) []node.Finding {
	r := ask(toConsul, "catalog")
	spec, consulErr := p.Spec, p.Facts.Consul.Err
	runUp := "run " + spec.Command("healthcert", "up")
	switch {
	case spec.Has(render.Consul):
		return nil
	case spec.Retired != "" && consulErr != nil: // consulAnswers reports the error
		return nil
	case !spec.HasAgent:
		return one(r.skip("this host has no agent"))
	case spec.AssumesNoConsul && nomadUsesConsul(p):
		chooseHTTP := spec.Command("healthcert", "up", "--checker", "http")
		return one(r.fail(runUp+", which adds the checker consul, or "+chooseHTTP+" to do without",
			"this node was set up with no sign of Consul, and now Nomad registers in one with no check, "+
				"so a dead agent would stay in DNS"))
	case spec.Retired != "":
		retired := r.note(runUp+", which moves it to consul", "the checker %s is retired", spec.Retired)
		return append(one(retired), servicesHaveSomeCheck(p, runUp)...)
	case spec.Stored.Exists():
		return one(r.skip("the node has no checker for Consul"))
	// In the remaining cases, the operator wrote the config.
	case !p.Facts.KnowsNomad():
		return one(r.skip("the agent's services are unknown; name its config with --nomad-config"))
	case consulErr != nil:
		return one(r.skip("Consul cannot be asked, and no checker that needs it was set up: %v", consulErr))
	}
	return servicesHaveSomeCheck(p, runUp)
}

// nomadUsesConsul reports whether Nomad registers in a Consul, or is set up to. It is not enough to see whether
// Consul answers, because verify never asks at an address that Nomad has been given since set-up.
func nomadUsesConsul(p node.Plan) bool {
	settings := p.Facts.Agent.Consul
	return settings.AutoAdvertise && (settings.Mentioned || p.Facts.Consul.Answers())
}

// servicesHaveSomeCheck rates each of the agent's services, on a node whose checks are not the heartbeat's.
func servicesHaveSomeCheck(p node.Plan, fix string) (findings []node.Finding) {
	local := p.Facts.Consul.Local
	for _, want := range p.Facts.Agent.Services() {
		r := ask(toConsul, dnsName(want))
		found, _ := registrationsOf(want, p)
		if len(found) == 0 && p.Spec.Retired != "" {
			const underACLs = "under ACLs, set CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN; or "
			findings = append(findings, r.unknown(underACLs+fix, "Consul does not show it"))
		}
		for _, service := range found {
			findings = append(findings, rateAnyCheck(r, service.ID, local, fix))
		}
	}
	return findings
}

// rateAnyCheck passes a service that has a check of ours, of whatever kind,
// and none that fails. The TCP check of a stand-in does not count.
func rateAnyCheck(r row, serviceID string, local consul.Registry, fix string) node.Finding {
	hasCheck := false
	for id, check := range local.Checks {
		if check.ServiceID != serviceID || id == node.StandInCheckID(serviceID) {
			continue
		}
		if check.Status != consul.Passing {
			return transient(r.fail("if the agent is healthy, "+fix,
				"its check is %s: %.200s", check.Status, check.Output))
		}
		hasCheck = true
	}
	if !hasCheck {
		return r.fail(fix, "%s is registered without our check, and could stay in DNS after the agent died", serviceID)
	}
	return r.pass("it has its check, which is passing")
}

// standInStatus says whether the stand-in file, which the move from a
// retired checker leaves, can go. The file does no harm, so this never fails.
func standInStatus(_ context.Context, p node.Plan) []node.Finding {
	r := ask(toConsul, "stand-in file")
	file := p.Facts.Have.StandIn
	switch {
	case file.Path == "" || file.IsPending:
		return nil
	case p.Facts.StandInCanGo:
		return one(r.pass("%s can go, since Nomad registers itself again; run %s", file.Path, p.SetUpAgain()))
	}
	return one(r.pass("keep %s: it holds the agent in DNS until Nomad next restarts", file.Path))
}
