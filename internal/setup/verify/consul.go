package verify

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// A consulView is what Consul showed of the agent's services and of ours.
type consulView struct {
	address string
	// local is the Consul agent's own state. DNS follows catalog.
	local, catalog consul.Registry
	// instances are those of every node, by service name.
	instances map[string][]consul.Instance
}

// checkConsul makes every check that needs Consul. outdated is the row of a file of ours that
// has drifted, or zero. Faults that may follow from that are not blamed on Consul.
func (n node) checkConsul(ctx context.Context, outdated Check) []Check {
	c := row("Consul", "catalog")
	switch {
	case n.AgentGuessed && n.Checker != "":
		return []Check{c.withResult(Skipped, "this host has no agent")}
	case n.AgentGuessed:
		return []Check{c.withResult(Skipped, "the agent's services are unknown; name its config with --nomad-config")}
	case n.Checker != "" && !n.Checker.UsesConsul():
		return append([]Check{c.withResult(Skipped, "the checker is %s", n.Checker)}, n.checkLeftStandIn(ctx)...)
	}
	view, err := n.settledView(ctx)
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return []Check{judgeSilentConsul(c, n.Checker, view.address)}
	}
	var causes []Check
	file, _ := n.readConsulFile() // the file's own row reports an error
	if n.Checker.Attaches() || len(file) > 0 {
		causes = append(causes, n.checkToken(ctx, file))
	}
	if err != nil {
		if first := n.Agent.Services()[0]; view.address != "" {
			c.Request = dnsName(first)
		}
		return append([]Check{c.withResult(Unknown, "%v", err)}, causes...)
	}
	if len(file) > 0 {
		loaded := n.judgeLoadedFile(file, view.local)
		if n.Checker == checker.ConsulScript {
			scripts := n.checkScripts(ctx, loaded.Result == Pass)
			causes, loaded = append(causes, scripts), blame(scripts, loaded)[0]
		}
		causes = append(causes, loaded)
	} else if n.Checker.Attaches() {
		causes = append(causes, n.judgeRegistration(view.local))
	}
	var checks []Check
	for _, s := range n.Agent.Services() {
		c.Request = dnsName(s)
		checks = append(checks, judgeService(c, n.Checker, s, view.instances[s.Name], view.local.Checks))
	}
	if len(view.local.Checks) > 0 {
		checks = append(checks, n.judgeAgreement(view))
	}
	if n.Checker == checker.Consul {
		checks = append(checks, n.checkHeartbeat(view.local)...)
	}
	checks = append(blame(firstFailure(append([]Check{outdated}, causes...)), checks...), causes...)
	if n.StandIn != "" {
		checks = append(checks, n.judgeStandIn(view.local))
	}
	return checks
}

func dnsName(s nomadconf.Service) string { return string(s.Listener) + "." + s.Name }

// checkLeftStandIn looks at a stand-in file on a node whose checker no longer needs Consul.
func (n node) checkLeftStandIn(ctx context.Context) []Check {
	if n.StandIn == "" {
		return nil
	}
	view, _ := n.settledView(ctx) // with no answer, the advice is to keep the file
	return []Check{n.judgeStandIn(view.local)}
}

// settledView looks at Consul, again for a moment if the catalog is behind the agent, or if a check of
// ours warns. After a restart of the gate, as in an upgrade, one does so until it next runs.
func (n node) settledView(ctx context.Context) (view consulView, err error) {
	client, err := consul.New(n.consulAccess())
	if err != nil {
		return view, err
	}
	defer client.Close()
	settle(ctx, func() bool {
		view, err = n.lookAtConsul(ctx, client)
		return err != nil || len(view.disagreements()) == 0 && !view.hasWarning()
	})
	view.address = client.Address()
	return view, err
}

// consulAccess says how verify reaches Consul: as Nomad does, but with the checker's token if it has one.
func (n node) consulAccess() consul.Options {
	access := n.Agent.Consul.Access
	if n.ConsulTokenFile != "" {
		access.Token, access.TokenFile = "", n.ConsulTokenFile
	}
	return access.WithEnvironment()
}

func (n node) lookAtConsul(ctx context.Context, client *consul.Client) (v consulView, err error) {
	if v.local.Services, err = heartbeat.AgentAndOwnServices(ctx, client); err != nil {
		return v, err
	}
	if v.local.Checks, err = client.LocalChecks(ctx, consul.CheckPrefix); err != nil {
		return v, err
	}
	// Only a check tells the node's name to a token that may not read the agent's config.
	if checks := slices.Collect(maps.Values(v.local.Checks)); len(checks) > 0 {
		if v.catalog, err = client.Catalog(ctx, checks[0].Node); err != nil {
			return v, err
		}
	}
	v.instances = map[string][]consul.Instance{}
	for _, s := range n.Agent.Services() {
		if _, asked := v.instances[s.Name]; !asked {
			if v.instances[s.Name], err = client.Instances(ctx, s.Name); err != nil {
				return v, err
			}
		}
	}
	return v, nil
}

func judgeSilentConsul(c Check, kind checker.Kind, address string) Check {
	switch kind {
	case "":
		return c.withResult(Skipped, "Consul cannot be reached at %s, and no checker that needs it was set up", address)
	case checker.ConsulScript:
		return c.withResult(Fail, "Consul cannot be reached at %s; start it. It does not start with our script checks unless its config has enable_local_script_checks = true", address)
	}
	return c.withResult(Fail, "Consul cannot be reached at %s, and the checker %s needs it; start Consul, or correct the address in Nomad's consul block", address, kind)
}

func (v consulView) hasWarning() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(v.local.Checks)), func(c consul.Check) bool { return c.Status == consul.Warning })
}

// disagreements lists where the catalog differs from the Consul agent. It ignores
// the checks' output, which Consul copies only every few minutes.
func (v consulView) disagreements() (found []string) {
	for id, local := range v.local.Checks {
		switch listed, ok := v.catalog.Checks[id]; {
		case !ok:
			found = append(found, "the catalog lacks the check "+id)
		case listed.Status != local.Status:
			found = append(found, fmt.Sprintf("%s is %s at the Consul agent and %s in the catalog", id, local.Status, listed.Status))
		case listed.Notes != local.Notes:
			found = append(found, "the catalog has an earlier registration of "+id)
		}
		service := v.local.Services[local.ServiceID]
		if listed, ok := v.catalog.Services[service.ID]; ok {
			for _, d := range compareServices(service, listed) {
				found = append(found, fmt.Sprintf("the %s of %s is %s at the Consul agent and %s in the catalog", d.what, service.ID, d.first, d.second))
			}
		}
	}
	for id := range v.catalog.Checks {
		if _, ok := v.local.Checks[id]; !ok && strings.HasPrefix(id, consul.CheckPrefix) {
			found = append(found, "the catalog still has the check "+id)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func (n node) judgeAgreement(v consulView) Check {
	c, found := row("Consul", "catalog against agent"), v.disagreements()
	if len(found) == 0 {
		return c.withResult(Pass, "the catalog agrees with the Consul agent")
	}
	remedy := "run " + n.setUpAgain() + ` with a token that Consul takes, and then "consul reload"`
	if n.Checker.Attaches() {
		remedy = "give the heartbeat a token that Consul takes, and run " + restartHeartbeat
	}
	return c.withResult(Fail, "%.600s. DNS follows the catalog. Consul's log says why it cannot update that; if the cause is ACLs, %s", strings.Join(found, "; "), remedy)
}

// A difference is one setting that has two values.
type difference struct{ what, first, second string }

// differences returns those of the candidates whose values are not the same.
func differences(candidates ...difference) []difference {
	return slices.DeleteFunc(candidates, func(d difference) bool { return d.first == d.second })
}

func compareServices(a, b consul.Service) []difference {
	tags := func(s consul.Service) string {
		return fmt.Sprintf("%q", slices.Compact(slices.Sorted(slices.Values(s.Tags))))
	}
	return differences(
		difference{"service name", a.Service, b.Service},
		difference{"address", a.Address, b.Address},
		difference{"port", fmt.Sprint(a.Port), fmt.Sprint(b.Port)},
		difference{"list of tags", tags(a), tags(b)})
}
