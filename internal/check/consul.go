package check

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
)

// showMembers is the first thing to try when Consul runs but does not work.
const showMembers = "consul members"

// seesConsul reports whether the node has the checker consul, and Consul has shown its services and checks.
func seesConsul(p node.Plan) bool { return p.Spec.Has(render.Consul) && p.Facts.Consul.Err == nil }

// consulAnswers checks that Consul has listed its services, if the node has a checker that needs Consul.
func consulAnswers(_ context.Context, p node.Plan) []node.Finding {
	needsConsul := p.Spec.Has(render.Consul) || p.Spec.Retired != ""
	if !needsConsul || p.Facts.Consul.Err == nil {
		return nil
	}
	return one(consulFailure(p, p.Facts.Consul.Reader, p.Facts.Consul.Err))
}

// consulFailure explains the error of a request that was made with the given options.
func consulFailure(p node.Plan, options consul.Options, err error) node.Finding {
	const fixTLS = "make Nomad's ssl, ca_file, cert_file and key_file for Consul, " +
		"or its CONSUL_* variables, fit that listener"
	r := ask(toConsul, "catalog")
	address := cmp.Or(options.Address, consul.DefaultAddress)
	_, tokenErr := options.CurrentToken()
	status := consul.StatusOf(err)
	hasNoLeader := errors.Is(err, consul.ErrNoLeader)
	urlErr, isTransportError := errors.AsType[*url.Error](err)
	if isTransportError {
		err = urlErr.Err // the URL only makes the message longer
	}
	// This is how a Go server with TLS, such as Consul, answers plain HTTP.
	wantsTLS := status == http.StatusBadRequest && strings.Contains(err.Error(), "HTTPS server")
	isScoped := options.Namespace != "" || options.Partition != ""

	switch {
	case tokenErr != nil || consul.IsUnknownToken(err):
		fix, advice := tokenRemedy(p)
		return r.unknown(fix, "Consul at %s cannot be asked: %v. %s", address, err, advice)
	case consul.IsDown(err):
		return r.fail("systemctl start consul", "Consul does not answer at %s: %v%s", address, err, whyThisConsul(p))
	case hasNoLeader:
		return r.fail("consul operator raft list-peers -stale, and bring back enough of Consul's servers",
			"Consul at %s has no leader, or reaches no server, so DNS cannot follow any check", address)
	case isTransportError && consul.IsSlow(urlErr):
		return r.fail(showMembers, "Consul at %s takes the connection, but does not answer in time", address)
	case isTransportError || wantsTLS:
		return r.fail(fixTLS, "something listens at Consul's address %s, but the request fails: %v", address, err)
	case status == 0:
		return r.fail("correct them, or choose another --checker",
			"Nomad's settings for Consul cannot be used: %v", err)
	case isScoped && status < http.StatusInternalServerError:
		return r.fail("remove that setting from Nomad's config, or give a token that is valid there",
			"Consul at %s refuses Nomad's %s: %v", address, describeScope(options), err)
	}
	return r.fail(showMembers, "Consul at %s answers, but cannot serve: %v", address, err)
}

// describeScope names the namespace and the partition, where they are set.
func describeScope(options consul.Options) string {
	var parts []string
	if options.Namespace != "" {
		parts = append(parts, fmt.Sprintf("namespace %q", options.Namespace))
	}
	if options.Partition != "" {
		parts = append(parts, fmt.Sprintf("partition %q", options.Partition))
	}
	return strings.Join(parts, " or ")
}

// whyThisConsul returns more sentences for an operator who expects another address, or did not ask for Consul at all.
func whyThisConsul(p node.Plan) (text string) {
	shell := consul.FromEnvironment(os.Getenv)
	if shell.Address != "" && shell.Endpoint() != p.Facts.Consul.Reader.Endpoint() {
		text = ". The heartbeat goes by Nomad's settings, and not by this shell's CONSUL_HTTP_ADDR"
	}
	wasAskedFor := p.Spec.Stored.Has(render.Consul) || slices.Contains(p.Spec.Kinds, render.Consul)
	sign := p.Facts.ConsulSign
	if !wasAskedFor && sign != "" {
		text += ". The checker is consul because " + sign + "; if this node has no Consul, add --checker http"
	}
	return text
}

// dnsName returns a service's name in Consul's DNS, such as "http.nomad".
func dnsName(s nomadconf.Service) string { return string(s.Listener) + "." + s.Name }

// registrationsOf returns Consul's registrations of one of the agent's services, picked as the heartbeat picks them.
// own holds Nomad's registration and any stand-in. others holds those of another agent, or of an earlier address.
func registrationsOf(want nomadconf.Service, p node.Plan) (own, others []consul.Service) {
	local := p.Facts.Consul.Local
	agent := heartbeat.Agent{Advertised: p.Facts.Agent.MayRegisterAt, HostAddresses: p.Facts.Consul.HostAddresses}
	for _, id := range slices.Sorted(maps.Keys(local.Services)) {
		s := local.Services[id]
		switch {
		case !consul.IsAgentService(id, string(want.Mode)) || heartbeat.ListenerOf(s) != want.Listener:
		case agent.Advertises(s):
			own = append(own, s)
		default:
			others = append(others, s)
		}
	}
	return own, others
}

// describeAbsent names a service that Consul lacks, and the addresses at which Consul has that service instead.
func describeAbsent(want nomadconf.Service, others []consul.Service) string {
	var addresses []string
	for _, s := range others {
		addresses = append(addresses, consul.AddressOf(s).String())
	}
	text := fmt.Sprintf("%s at %s", dnsName(want), want.Endpoint)
	if len(addresses) > 0 {
		text += fmt.Sprintf(" (the address that it has is %.200s)", strings.Join(addresses, " and "))
	}
	return text
}

// nomadIsRegistered compares what the running Nomad has registered with what its settings say now.
func nomadIsRegistered(_ context.Context, p node.Plan) []node.Finding {
	if !seesConsul(p) {
		return nil
	}
	var absent, outdated []string
	for _, want := range p.Facts.Agent.Services() {
		found, others := registrationsOf(want, p)
		if len(found) == 0 {
			absent = append(absent, describeAbsent(want, others))
		} else {
			outdated = append(outdated, outdatedSettings(want, found)...)
		}
	}
	r := ask(toConsul, "Nomad's registration")
	switch {
	case len(absent) > 0:
		return one(r.fail(restartNomad,
			"Consul shows no %s, so there is nothing to put a check on. "+
				"Nomad registers itself only when it starts, and its log says if Consul refused that. "+
				"Under ACLs, the heartbeat's token must be able to read it", strings.Join(absent, ", ")))
	case len(outdated) > 0 && p.Spec.Goal == node.Inspect: // up goes on, since our checks still work
		return one(r.fail("restart Nomad or undo the edit, and run "+p.SetUpAgain(),
			"Nomad registers itself only when it starts, and in Consul %s", strings.Join(outdated, "; ")))
	}
	return one(r.pass("it fits Nomad's settings"))
}

// outdatedSettings describes how a service's first registration differs from Nomad's config.
// It returns nothing if any of the registrations fits.
func outdatedSettings(want nomadconf.Service, registrations []consul.Service) (descriptions []string) {
	at := want.Endpoint
	configured := consul.Service{Service: want.Name, Address: at.Host, Port: at.Port, Tags: want.Tags}
	fits := func(s consul.Service) bool { return len(compareServices(s, configured)) == 0 }
	if slices.ContainsFunc(registrations, fits) {
		return nil
	}
	for _, d := range compareServices(registrations[0], configured) {
		descriptions = append(descriptions,
			fmt.Sprintf("the %s of %s is %s, and Nomad's config has %s", d.setting, dnsName(want), d.first, d.second))
	}
	return descriptions
}

// A difference is one setting that has two values.
type difference struct{ setting, first, second string }

// compareServices returns the settings in which two registrations differ.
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
