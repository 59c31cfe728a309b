package verify

import (
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
)

const restartHeartbeat = `"systemctl restart healthprobe-heartbeat"`

// checkHeartbeat checks a fail-safe heartbeat by the service that it keeps for itself.
func (n node) checkHeartbeat(local consul.Registry) []Check {
	id := heartbeat.ServiceID(n.config.Node)
	checks := []Check{judgeHeartbeat(local.Checks[id])}
	if service, ok := local.Services[id]; ok {
		c := row("heartbeat", "settings")
		switch want, err := n.forChecker().HeartbeatDigest(); {
		case err != nil:
			c = c.withResult(Unknown, "%v", err)
		case service.Meta[heartbeat.MetaSettings] != want:
			c = c.withResult(Fail, "it was started with other addresses or files than the config has now; run %s, and then %s", n.setUpAgain(), restartHeartbeat)
		default:
			c = c.withResult(Pass, "it was started with the current settings")
		}
		checks = append(checks, c)
	}
	return checks
}

// judgeHeartbeat judges the check of the heartbeat's own service, which is zero if there is none.
func judgeHeartbeat(own consul.Check) Check {
	c := row("heartbeat", "service "+heartbeat.ServiceName)
	switch own.Status {
	case "":
		return c.withResult(Fail, "Consul does not have it; run %s. If the heartbeat runs, its log says why", restartHeartbeat)
	case consul.Warning:
		return c.withResult(Fail, "%.400s; mend that, or if the heartbeat has stopped, run %s", own.Output, restartHeartbeat)
	case consul.Critical:
		return c.withResult(Fail, "the heartbeat is silent, so a frozen agent would stay in DNS; run %s. If it runs, its log says why", restartHeartbeat)
	}
	return c.withResult(Pass, "the heartbeat is watching the agent")
}

// judgeFailSafeChecks judges the two checks that a fail-safe heartbeat keeps on a service.
func judgeFailSafeChecks(c Check, serviceID string, checks map[string]consul.Check) Check {
	tcp, hasTCP := checks[heartbeat.TCPCheck.ID(serviceID)]
	verdict, hasVerdict := checks[heartbeat.VerdictCheck.ID(serviceID)]
	_, hasTTL := checks[heartbeat.TTLCheck.ID(serviceID)]
	switch {
	case hasTTL:
		return c.withResult(Fail, "%s still has the check of consul-ttl, which takes even a healthy agent out of DNS when it lapses; run %s", serviceID, restartHeartbeat)
	case !hasTCP:
		return c.withResult(Fail, "%s is registered without our TCP check, and could stay in DNS after the agent died; run %s. If the heartbeat runs, its log says why", serviceID, restartHeartbeat)
	case !hasVerdict:
		return c.withResult(Fail, "%s is registered without our verdict, and would stay in DNS if the agent froze; run %s. If the heartbeat runs, its log says why", serviceID, restartHeartbeat)
	case strings.HasPrefix(verdict.Output, probe.Unknown.String()):
		// Such a verdict passes in Consul, so that our fault does not take the agent out of DNS.
		return c.withResult(Fail, "its verdict is %.300s", verdict.Output)
	case tcp.Status == consul.Critical && verdict.Status == consul.Passing:
		return c.withResult(Fail, "its TCP check fails though the agent is well, which takes it out of DNS: %.200s; run %s", tcp.Output, restartHeartbeat)
	}
	return c.withResult(Pass, "in the catalog with its checks; the TCP check is %s and the verdict is %s", tcp.Status, verdict.Status)
}
