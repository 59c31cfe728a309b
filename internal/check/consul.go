package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/render"
)

// seesConsul reports whether the node has the checker consul, and Consul has shown its services and checks.
func seesConsul(p node.Plan) bool { return p.Spec.Has(render.Consul) && p.Facts.Consul.Err == nil }

// consulAnswers says why Consul showed nothing.
func consulAnswers(_ context.Context, p node.Plan) []node.Finding {
	seen := p.Facts.Consul
	if !p.Spec.Has(render.Consul) && p.Spec.Retired == "" || seen.Err == nil {
		return nil
	}
	r, way := ask("Consul", "catalog"), seen.Reader
	address := cmp.Or(way.Address, consul.DefaultAddress)
	_, tokenErr := way.CurrentToken()
	transit, inTransit := errors.AsType[*url.Error](seen.Err)
	switch {
	case tokenErr != nil || consul.IsUnknownToken(seen.Err):
		return one(r.unknown(newToken(p), "Consul at %s cannot be asked: %v", address, seen.Err))
	case consul.IsDown(seen.Err):
		return one(r.fail("systemctl start consul", "Consul does not answer at %s: %v%s", address, transit.Err, whyConsul(p, address)))
	case inTransit && network.IsTimeout(seen.Err):
		return one(r.fail("consul members", "Consul at %s takes the connection, but does not answer in time", address))
	case inTransit:
		return one(r.fail("make Nomad's ssl, ca_file, cert_file and key_file for Consul, or its CONSUL_* variables, fit that listener",
			"something listens at Consul's address %s, but the request fails: %v", address, transit.Err))
	case consul.StatusOf(seen.Err) == 0:
		return one(r.fail("correct them, or choose another --checker", "Nomad's settings for Consul cannot be used: %v", seen.Err))
	case way.Namespace != "" || way.Partition != "":
		return one(r.fail("remove that setting from Nomad's, or give a token that is valid there",
			"Consul at %s refuses Nomad's namespace %q or partition %q: %v", address, way.Namespace, way.Partition, seen.Err))
	}
	return one(r.fail("consul members", "Consul at %s answers, but cannot serve: %v", address, seen.Err))
}

// whyConsul tells an operator who did not ask for the checker consul, or who has another address in mind, what set-up went by.
func whyConsul(p node.Plan, address string) (text string) {
	if shells := os.Getenv("CONSUL_HTTP_ADDR"); shells != "" && shells != address {
		text = ". The heartbeat goes by Nomad's settings, and not by this shell's CONSUL_HTTP_ADDR"
	}
	if !p.Spec.Stored.Has(render.Consul) && !slices.Contains(p.Spec.Kinds, render.Consul) && p.Facts.ConsulSign != "" {
		text += ". The checker is consul because " + p.Facts.ConsulSign + "; if this node has no Consul, add --checker http"
	}
	return text
}

func dnsName(s nomadconf.Service) string { return string(s.Listener) + "." + s.Name }

// registrationsOf returns the local services that stand for one of the agent's: Nomad's own, and a stand-in. If some
// have the advertised address, it returns those alone, since any other is a neighbour's or is left from an earlier address.
func registrationsOf(want nomadconf.Service, local consul.Registry) (found []consul.Service) {
	for _, id := range slices.Sorted(maps.Keys(local.Services)) {
		if s := local.Services[id]; heartbeat.IsAgentService(id, want.Mode) && s.Port == want.Endpoint.Port {
			found = append(found, s)
		}
	}
	isElsewhere := func(s consul.Service) bool { return !network.SameHost(s.Address, want.Endpoint.Host) }
	if here := slices.DeleteFunc(slices.Clone(found), isElsewhere); len(here) > 0 {
		return here
	}
	return found
}

// registration compares what the running Nomad has registered with what its settings say now.
func registration(_ context.Context, p node.Plan) []node.Finding {
	if !seesConsul(p) {
		return nil
	}
	var absent, differing []string
	for _, want := range p.Facts.Agent.Services() {
		found := registrationsOf(want, p.Facts.Consul.Local)
		if len(found) == 0 {
			absent = append(absent, fmt.Sprintf("%s on port %d", dnsName(want), want.Endpoint.Port))
			continue
		}
		configured := consul.Service{Service: want.Name, Address: want.Endpoint.Host, Port: want.Endpoint.Port, Tags: want.Tags}
		if !slices.ContainsFunc(found, func(s consul.Service) bool { return len(compareServices(s, configured)) == 0 }) {
			for _, d := range compareServices(found[0], configured) {
				differing = append(differing, fmt.Sprintf("the %s of %s is %s, and Nomad's config has %s", d.what, dnsName(want), d.first, d.second))
			}
		}
	}
	switch r := ask("Consul", "Nomad's registration"); {
	case len(absent) > 0:
		return one(r.fail("systemctl restart nomad", "Consul shows no %s, so there is nothing to put a check on. Nomad registers itself "+
			"only when it starts, and its log says if Consul refused that. Under ACLs, the heartbeat's token must be able to read it",
			strings.Join(absent, ", ")))
	case len(differing) > 0 && p.Spec.Goal == node.Inspect:
		return one(r.fail("restart Nomad or undo the edit, and run "+p.SetUpAgain(),
			"Nomad registers itself only when it starts, and in Consul %s", strings.Join(differing, "; ")))
	default:
		return one(r.pass("it fits Nomad's settings"))
	}
}

// A difference is one setting that has two values.
type difference struct{ what, first, second string }

func compareServices(a, b consul.Service) []difference {
	tags := func(s consul.Service) string {
		return fmt.Sprintf("%q", slices.Compact(slices.Sorted(slices.Values(s.Tags))))
	}
	if network.SameHost(a.Address, b.Address) {
		b.Address = a.Address
	}
	return slices.DeleteFunc([]difference{
		{"service name", a.Service, b.Service},
		{"address", a.Address, b.Address},
		{"port", fmt.Sprint(a.Port), fmt.Sprint(b.Port)},
		{"list of tags", tags(a), tags(b)},
	}, func(d difference) bool { return d.first == d.second })
}

// withoutHeartbeat checks the agent's services on a node that lacks the checker consul.
func withoutHeartbeat(_ context.Context, p node.Plan) (findings []node.Finding) {
	r, s, seen := ask("Consul", "catalog"), p.Spec, p.Facts.Consul
	up := "run " + s.Command("healthcert", "up")
	switch {
	case s.Has(render.Consul) || s.Retired != "" && seen.Err != nil:
		return nil
	case !s.HasAgent:
		return one(r.skip("this host has no agent"))
	case s.AssumesNoConsul && seen.Answers() && p.Facts.Agent.Consul.AutoAdvertise:
		return one(r.fail(up+", which adds the checker consul, or "+s.Command("healthcert", "up", "--checker", "http")+" to do without",
			"this node was set up with no sign of Consul, and now Nomad registers in one with no check, so a dead agent would stay in DNS"))
	case s.Retired != "":
		findings = append(findings, r.note(up+", which moves it to consul", "the checker %s is retired", s.Retired))
	case s.Stored.Exists():
		return one(r.skip("the node has no checker for Consul"))
	case !p.Facts.KnowsNomad():
		return one(r.skip("the agent's services are unknown; name its config with --nomad-config"))
	case seen.Err != nil:
		return one(r.skip("Consul cannot be asked, and no checker that needs it was set up: %v", seen.Err))
	}
	for _, want := range p.Facts.Agent.Services() {
		r, found := ask("Consul", dnsName(want)), registrationsOf(want, seen.Local)
		if len(found) == 0 && s.Retired != "" {
			findings = append(findings, r.unknown("under ACLs, set CONSUL_HTTP_ADDR and CONSUL_HTTP_TOKEN; or "+up, "Consul does not show it"))
		}
		for _, service := range found {
			findings = append(findings, hasSomeCheck(r, service.ID, seen.Local, up))
		}
	}
	return findings
}

// hasSomeCheck passes a service that has a check of ours, of whatever kind, and none that fails. A stand-in's does not count.
func hasSomeCheck(r row, serviceID string, local consul.Registry, fix string) node.Finding {
	finding := r.fail(fix, "%s is registered without our check, and could stay in DNS after the agent died", serviceID)
	for id, check := range local.Checks {
		switch {
		case check.ServiceID != serviceID || id == node.StandInCheckID(serviceID):
		case check.Status != consul.Passing:
			return mayPass(r.fail("if the agent is healthy, "+fix, "its check is %s: %.200s", check.Status, check.Output))
		default:
			finding = r.pass("it has its check, which is passing")
		}
	}
	return finding
}

// standIn says whether the stand-in file can go. It does no harm, so it never fails.
func standIn(_ context.Context, p node.Plan) []node.Finding {
	switch r, file := ask("Consul", "stand-in file"), p.Facts.Have.StandIn; {
	case file.Path == "" || file.IsPending:
		return nil
	case p.Facts.StandInCanGo:
		return one(r.pass("%s can go, since Nomad registers itself again; run %s", file.Path, p.SetUpAgain()))
	default:
		return one(r.pass("keep %s: it holds the agent in DNS until Nomad next restarts", file.Path))
	}
}
