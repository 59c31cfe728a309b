package check

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
)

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
