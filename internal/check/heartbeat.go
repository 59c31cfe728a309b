package check

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/render"
)

const restartHeartbeat = "systemctl restart healthprobe-heartbeat, and if it runs, see its log"

// checksInConsul checks that each of the agent's services has our two checks, whether or not the agent is healthy.
func checksInConsul(_ context.Context, p node.Plan) (findings []node.Finding) {
	if !seesConsul(p) {
		return nil
	}
	for _, want := range p.Facts.Agent.Services() {
		findings = append(findings, rateService(want, p))
	}
	return findings
}

// rateService returns the first problem with any registration of a service, or else a pass.
func rateService(want nomadconf.Service, p node.Plan) node.Finding {
	r := ask(toConsul, dnsName(want))
	finding := vital(r.unknown(restartNomad, "Consul does not show it"))
	registrations, _ := registrationsOf(want, p)
	for _, service := range registrations {
		finding = rateChecks(r, service.ID, p.Facts.Consul.Local.Checks)
		if finding.Result.IsProblem() {
			break
		}
	}
	return finding
}

// rateChecks rates the TCP check and the verdict that the heartbeat keeps on a service.
func rateChecks(r row, serviceID string, checks map[string]consul.Check) node.Finding {
	tcp, hasTCP := checks[consul.TCPCheck.ID(serviceID)]
	verdict, hasVerdict := checks[consul.VerdictCheck.ID(serviceID)]
	_, hasTTL := checks[consul.TTLCheck.ID(serviceID)]
	unreachable := consul.FailedTrials(serviceID, checks)
	switch {
	case hasTTL:
		return vital(r.fail(restartHeartbeat,
			"%s still has the check of consul-ttl, which takes even a healthy agent out of DNS when it lapses",
			serviceID))
	case !hasVerdict:
		return vital(transient(r.fail(restartHeartbeat,
			"%s is registered without our verdict, and could stay in DNS after the agent died", serviceID)))
	case strings.Contains(verdict.Output, heartbeat.HasStopped):
		return vital(transient(dueTo(r.fail(restartHeartbeat, "its verdict is %.300s", verdict.Output), heartbeatCheck)))
	case strings.HasPrefix(verdict.Output, probe.Unknown.String()):
		// In Consul this verdict passes, so that a fault of healthcert's does not take the agent out of DNS.
		what := fmt.Sprintf("its verdict is %.300s", heartbeatReason(verdict))
		if tcp.Status == consul.Critical {
			what += fmt.Sprintf(". It is out of DNS, since its TCP check fails: %.200s", tcp.Output)
		}
		return vital(transient(cannotTell(r.fail("correct that, or "+restartHeartbeat, "%s", what))))
	case !hasTCP && len(unreachable) > 0: // the verdict works without it
		return transient(r.fail("open the way from Consul to the agent",
			"Consul cannot connect to %s, so it has no TCP check, "+
				"and a killed agent leaves DNS only while the heartbeat runs",
			strings.Join(unreachable, " or ")))
	case !hasTCP:
		return vital(transient(r.fail(restartHeartbeat,
			"%s is registered without our TCP check, and could stay in DNS after the agent died", serviceID)))
	case tcp.Status == consul.Critical && verdict.Status == consul.Passing:
		return vital(transient(r.fail(restartHeartbeat,
			"its TCP check fails though the agent is well, which takes it out of DNS: %.200s", tcp.Output)))
	}
	return r.pass("it has its checks; the TCP check is %s and the verdict is %s", tcp.Status, verdict.Status)
}

// heartbeatReason quotes what the heartbeat has written in a check that warns or cannot tell.
func heartbeatReason(check consul.Check) string {
	const discarded = "the heartbeat cannot tell; Consul discards its reason, which is in its log"
	return cmp.Or(strings.ReplaceAll(check.Output, heartbeat.RunVerify, ""), discarded)
}

// heartbeatRuns checks the heartbeat by the service that it keeps for itself.
func heartbeatRuns(_ context.Context, p node.Plan) []node.Finding {
	if !seesConsul(p) {
		return nil
	}
	local, id := p.Facts.Consul.Local, consul.HeartbeatID(p.Config().Node)
	findings := one(rateOwnService(local.Checks[id]))
	service, isRegistered := local.Services[id]
	if !isRegistered {
		return findings
	}
	return append(findings, rateSettings(p, service.Meta[consul.MetaSettings]))
}

// rateSettings compares the digest of the running heartbeat's flags with the digest of the flags that it should have.
func rateSettings(p node.Plan, digest string) node.Finding {
	r := ask(toHeartbeat, "settings")
	fix := "run " + p.SetUpAgain() + ", and then " + restart(node.HeartbeatUnit)
	in, _ := p.InputFor(render.Consul)
	switch digest {
	case in.HeartbeatDigest():
		return r.pass("it was started with the current settings")
	case oldHeartbeatDigest(in):
		return rateOldHeartbeatFlags(r, p, fix)
	}
	return transient(r.fail(fix, "it was started with other addresses, files or times than the config has now"))
}

// rateOwnService rates the check on the heartbeat's own service. own is zero if Consul has no such check.
func rateOwnService(own consul.Check) node.Finding {
	r := ask(toHeartbeat, "service "+consul.HeartbeatService)
	switch own.Status {
	case consul.Passing:
		return r.pass("the heartbeat is watching the agent")
	case consul.Warning:
		if strings.Contains(own.Output, heartbeat.HasStopped) {
			return transient(r.fail(restartHeartbeat, "%s, so a frozen agent would stay in DNS", heartbeat.HasStopped))
		}
		return transient(cannotTell(r.fail("correct that, or "+restartHeartbeat, "%.400s", heartbeatReason(own))))
	case consul.Critical:
		return vital(r.fail(restartHeartbeat, "the heartbeat is silent, so a frozen agent would stay in DNS"))
	}
	return vital(r.fail(restartHeartbeat, "Consul does not have it"))
}

// catalogAgrees compares the Consul agent's own state with the catalog, which is what DNS follows.
func catalogAgrees(ctx context.Context, p node.Plan) []node.Finding {
	local := p.Facts.Consul.Local
	if !seesConsul(p) || len(local.Checks) == 0 {
		return nil
	}
	// The token may be unable to read the Consul agent's config, so take the Consul node's name from a check.
	consulNode := slices.Collect(maps.Values(local.Checks))[0].Node
	var catalog consul.Registry
	err := p.Facts.Consul.Reader.Use(func(client *consul.Client) (err error) {
		// Read the Consul agent's state again, since the checks before this one can take seconds.
		local, err = client.LocalRegistry(ctx)
		if err != nil {
			return err
		}
		catalog, err = client.Catalog(ctx, consulNode)
		return err
	})
	r := ask(toConsul, "catalog against agent")
	if err != nil {
		return one(consulFailure(p, p.Facts.Consul.Reader, err))
	}
	isOfAnotherNode := func(_ string, check consul.Check) bool {
		return consul.OwnerOf(check) != "" && !consul.Owns(p.Config().Node, check)
	}
	maps.DeleteFunc(local.Checks, isOfAnotherNode)
	maps.DeleteFunc(catalog.Checks, isOfAnotherNode)
	if found := disagreements(local, catalog); len(found) > 0 {
		const fix = "see Consul's log. If the cause is ACLs, give the heartbeat a token that Consul takes"
		return one(transient(r.fail(fix, "%.600s. DNS follows the catalog", strings.Join(found, "; "))))
	}
	return one(r.pass("the catalog agrees with the Consul agent"))
}

// disagreements lists where the catalog differs from the Consul agent. It ignores
// the checks' output, which Consul copies only every few minutes.
func disagreements(local, catalog consul.Registry) (found []string) {
	add := func(format string, args ...any) { found = append(found, fmt.Sprintf(format, args...)) }
	for id, check := range local.Checks {
		listed, isListed := catalog.Checks[id]
		switch {
		case !isListed:
			add("the catalog lacks the check %s", id)
		case listed.Status != check.Status:
			add("%s is %s at the Consul agent and %s in the catalog", id, check.Status, listed.Status)
		case listed.Notes != check.Notes:
			add("the catalog has an earlier registration of %s", id)
		}
		service := local.Services[check.ServiceID]
		if listed, isListed := catalog.Services[service.ID]; isListed {
			for _, d := range compareServices(service, listed) {
				add("the %s of %s is %s at the Consul agent and %s in the catalog",
					d.setting, service.ID, d.first, d.second)
			}
		}
	}
	for id := range catalog.Checks {
		_, isLocal := local.Checks[id]
		if !isLocal && strings.HasPrefix(id, consul.CheckPrefix) {
			add("the catalog still has the check %s", id)
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}
