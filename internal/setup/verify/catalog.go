package verify

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/shell"
)

// catalog checks that each of the agent's services is in Consul with our check,
// and is not there a second time without it.
func catalog(ctx context.Context, setup record.Setup) (checks []Check) {
	whole := Check{Caller: "verify", Target: "Consul", Request: "catalog"}
	switch {
	case setup.AgentGuessed:
		return []Check{whole.with(Skipped, "the agent's services are unknown; name its config with --nomad-config")}
	case setup.Checker != "" && !setup.Checker.UsesConsul():
		return []Check{whole.with(Skipped, "the checker is %s", setup.Checker)}
	}
	access := setup.Agent.Consul.Access
	if setup.ConsulTokenFile != "" {
		access.Token, access.TokenFile = "", setup.ConsulTokenFile
	}
	client, err := consul.New(access.WithEnvironment())
	if err != nil {
		return []Check{whole.with(Unknown, "%v", err)}
	}
	// The catalog's copy of a check's output can be minutes old. If the agent's own
	// cannot be had, the calls below say why, or the catalog's will do.
	fresh, _ := client.LocalChecks(ctx, consul.CheckPrefix)
	for _, s := range setup.Agent.Services() {
		c := whole
		c.Request = fmt.Sprintf("%s.%s", s.Listener, s.Name)
		instances, err := client.Instances(ctx, s.Name)
		if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
			return []Check{whole.with(Skipped, "Consul cannot be reached at %s", client.Address())}
		} else if err != nil {
			return append(checks, c.with(Unknown, "%v", err))
		}
		checks = append(checks, judge(c, setup.Checker, s, instances, fresh))
	}
	return checks
}

func judge(c Check, kind checker.Kind, want nomadconf.Service, instances []consul.Instance, fresh map[string]consul.Check) Check {
	var ours *consul.Check
	for _, instance := range instances {
		s := instance.Service
		if s.Address != want.Endpoint.Host || s.Port != want.Endpoint.Port || !slices.Contains(s.Tags, string(want.Listener)) {
			continue
		}
		i := slices.IndexFunc(instance.Checks, func(check consul.Check) bool {
			return check.ServiceID == s.ID && strings.HasPrefix(check.CheckID, consul.CheckPrefix)
		})
		if i < 0 && kind == checker.ConsulTTL {
			return c.with(Fail, "%s is registered without our check, and would stay in DNS after the agent died. Start healthprobe-heartbeat; if it runs, its log says why", s.ID)
		} else if i < 0 {
			return c.with(Fail, "%s is registered without our check, and would stay in DNS after the agent died. Restart Nomad; if it is still there, run: %s",
				s.ID, shell.Join([]string{"consul", "services", "deregister", "-id", s.ID}))
		}
		ours = &instance.Checks[i]
		if local, ok := fresh[ours.CheckID]; ok {
			ours = &local
		}
	}
	switch {
	case ours == nil && kind == checker.ConsulTTL:
		return c.with(Fail, "%s is not in the catalog; Nomad must register itself, so restart it if consul.auto_advertise was off. With ACLs on, --consul-token-file must name a token that may also read nodes", want.Endpoint)
	case ours == nil:
		return c.with(Fail, "%s is not in the catalog; reload Consul. With ACLs on, bootstrap needs --consul-token-file, for a token that may write the service and read nodes", want.Endpoint)
	case ours.Status == "warning":
		// It stays in DNS whatever the agent does, so nothing is being checked.
		return c.with(Fail, "its check cannot tell: %.200s", ours.Output)
	case strings.HasPrefix(ours.Output, "TTL expired"):
		return c.with(Fail, "its check has lapsed, which takes even a healthy agent out of DNS; start healthprobe-heartbeat")
	case kind == checker.ConsulHTTP && want.Listener == nomadconf.HTTP && strings.Contains(ours.Output, "connection refused"):
		return c.with(Fail, "its check finds no relay, which takes even a healthy agent out of DNS; start healthprobe-relay")
	case kind == checker.ConsulScript && ours.Status == "critical" && ours.Output == "":
		return c.with(Unknown, "its check has not run yet; try again in a few seconds")
	case kind == checker.ConsulScript && ours.Status == "critical" && !strings.HasPrefix(ours.Output, probe.Unhealthy.String()):
		return c.with(Fail, "Consul cannot run its check, which takes even a healthy agent out of DNS: %.200s", ours.Output)
	}
	return c.with(Pass, "in the catalog with its check, which is %s", ours.Status)
}
