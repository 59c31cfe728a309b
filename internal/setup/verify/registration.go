package verify

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
)

// ownServices picks the agent's services from those whose IDs start with prefix, one for each role.
// Several agents can share a Consul agent, so a service at another port counts only if the
// configured port has none, and no other node's heartbeat looks after it.
func (n node) ownServices(local consul.Registry, prefix string) (own []consul.Service) {
	configured := configuredServices(n.Agent)
	distance := func(s consul.Service) int {
		i := slices.IndexFunc(configured, func(w consul.Service) bool { return roleOf(w) == roleOf(s) })
		switch {
		case i < 0:
			return 100
		case s.Port != configured[i].Port:
			return 10
		}
		return len(compareServices(s, configured[i]))
	}
	all := slices.SortedFunc(maps.Values(local.Services), func(a, b consul.Service) int {
		return cmp.Or(distance(a)-distance(b), strings.Compare(a.ID, b.ID))
	})
	for _, s := range all {
		verdict, watched := local.Checks[heartbeat.VerdictCheck.ID(s.ID)]
		isOurs := s.Port == n.Agent.Advertised.HTTP.Port || heartbeat.Owns(n.config.Node, verdict)
		mayBeOurs := distance(s) < 10 || distance(s) == 10 && !watched
		taken := slices.ContainsFunc(own, func(o consul.Service) bool { return roleOf(o) == roleOf(s) })
		if strings.HasPrefix(s.ID, prefix) && roleOf(s) != "" && (isOurs || mayBeOurs) && !taken {
			own = append(own, s)
		}
	}
	return own
}

// judgeRegistration compares what the running Nomad has registered with what its config says now.
func (n node) judgeRegistration(local consul.Registry) Check {
	c, live := row("Consul", "Nomad's registration"), n.ownServices(local, heartbeat.NomadPrefix)
	if len(live) == 0 && n.StandIn != "" {
		live = n.ownServices(local, consul.CheckPrefix)
	}
	if len(live) == 0 {
		return c.withResult(Unknown, "Consul shows none of Nomad's own services; is Nomad running, and may the token read them?")
	}
	if found := compareRegistrations(live, configuredServices(n.Agent)); len(found) > 0 {
		return c.withResult(Fail, "Nomad registers itself only when it starts, and in Consul %s; restart Nomad or undo the edit, and run %s", strings.Join(found, "; "), n.setUpAgain())
	}
	return c.withResult(Pass, "it fits Nomad's config")
}

// judgeLoadedFile checks that the Consul agent runs on our file as it is now.
func (n node) judgeLoadedFile(file []fileService, local consul.Registry) Check {
	var found []string
	for _, s := range file {
		check, loaded := local.Checks[s.Checks[0].ID]
		if !loaded {
			found = append(found, "it lacks the check "+s.Checks[0].ID)
			continue
		}
		for _, d := range compareServices(local.Services[s.ID], s.asRegistered()) {
			found = append(found, fmt.Sprintf("its %s is %s, and the file's is %s", d.what, d.first, d.second))
		}
		if check.Notes != s.Checks[0].Notes {
			found = append(found, "it uses an earlier token, and once that is deleted a dead agent stays in DNS")
		}
	}
	c := row("Consul", "loaded file")
	if slices.Sort(found); len(found) > 0 {
		return c.withResult(Fail, `Consul has not loaded %s as it is now: %s; run "consul reload"`, n.consulFilePath(), strings.Join(slices.Compact(found), "; "))
	}
	return c.withResult(Pass, "Consul has the services and checks of our file")
}

// judgeStandIn says whether the stand-in file can go. It does no harm, so it never fails.
func (n node) judgeStandIn(local consul.Registry) Check {
	c := row("Consul", "stand-in file")
	if len(n.ownServices(local, heartbeat.NomadPrefix)) < len(n.Agent.Services()) {
		return c.withResult(Pass, "keep %s: it holds the agent in DNS until Nomad next restarts", n.StandIn)
	}
	return c.withResult(Pass, "%s can go, since Nomad registers itself again; run %s", n.StandIn, n.setUpAgain())
}
