package verify

import (
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// judgeService judges one of the agent's services by the catalog's instances of that name.
// It passes if our check works, whether or not the agent is healthy.
func judgeService(c Check, kind checker.Kind, want nomadconf.Service, instances []consul.Instance, localChecks map[string]consul.Check) Check {
	var ours *consul.Check
	for _, instance := range instances {
		s := instance.Service
		if s.Address != want.Endpoint.Host || s.Port != want.Endpoint.Port || !slices.Contains(s.Tags, string(want.Listener)) {
			continue
		}
		if kind == checker.Consul {
			if c = judgeFailSafeChecks(c, s.ID, localChecks); c.Result.IsProblem() {
				return c
			}
			continue
		}
		i := slices.IndexFunc(instance.Checks, func(check consul.Check) bool {
			return check.ServiceID == s.ID && strings.HasPrefix(check.CheckID, consul.CheckPrefix)
		})
		if i < 0 && kind == checker.ConsulTTL {
			return c.withResult(Fail, "%s is registered without our check, and would stay in DNS after the agent died. Start healthprobe-heartbeat; if it runs, its log says why", s.ID)
		} else if i < 0 {
			return c.withResult(Fail, "%s is registered without our check, and would stay in DNS after the agent died. Restart Nomad; if it is still there, run: %s",
				s.ID, shell.Join([]string{"consul", "services", "deregister", "-id", s.ID}))
		}
		ours = &instance.Checks[i]
		// The catalog's copy of a check's output can be minutes old.
		if local, ok := localChecks[ours.CheckID]; ok {
			ours = &local
		}
	}
	switch {
	case c.Result == Pass: // by its fail-safe checks
		return c
	case ours == nil && kind.Attaches():
		return c.withResult(Fail, "%s is not in the catalog; Nomad must register itself, so restart it if consul.auto_advertise was off. With ACLs on, --consul-token-file must name a token that may also read nodes", want.Endpoint)
	case ours == nil:
		return c.withResult(Fail, "%s is not in the catalog; reload Consul. With ACLs on, bootstrap needs --consul-token-file, for a token that may write the service and read nodes", want.Endpoint)
	case ours.Status == "warning":
		// A service with a warning stays in DNS even if the agent dies.
		return c.withResult(Fail, "its check cannot tell: %.200s", ours.Output)
	case strings.HasPrefix(ours.Output, "TTL expired"):
		return c.withResult(Fail, "its check has lapsed, which takes even a healthy agent out of DNS; start healthprobe-heartbeat")
	case kind == checker.ConsulHTTP && want.Listener == nomad.HTTP && strings.Contains(ours.Output, "connection refused"):
		return c.withResult(Fail, "its check finds no relay, which takes even a healthy agent out of DNS; start healthprobe-relay")
	case kind == checker.ConsulScript && ours.Status == "critical" && ours.Output == "":
		return c.withResult(Unknown, "its check has not run yet; try again in a few seconds")
	case kind == checker.ConsulScript && ours.Status == "critical" && !strings.HasPrefix(ours.Output, probe.Unhealthy.String()):
		return c.withResult(Fail, "Consul cannot run its check, which takes even a healthy agent out of DNS: %.200s", ours.Output)
	}
	return c.withResult(Pass, "in the catalog with its check, which is %s", ours.Status)
}
