package heartbeat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// A ttlUpdater keeps a TTLCheck on each service of one mode of the agent. It leaves them
// as they are when it stops, so that a restart within the TTL goes unnoticed.
type ttlUpdater struct {
	Options
	mode    nomad.Mode
	checker probe.Checker
	session *probe.Session
	found   *serviceCount
	log     *slog.Logger
	// sent is the last update of each check, by service ID.
	sent map[string]update
}

type update struct {
	output string
	at     time.Time
}

func newTTLUpdater(o Options, mode nomad.Mode, checker probe.Checker, found *serviceCount, log *slog.Logger) *ttlUpdater {
	return &ttlUpdater{o, mode, checker, probe.NewSession(checker, log), found, log, map[string]update{}}
}

func (u *ttlUpdater) registerAgain() { clear(u.sent) }

func (u *ttlUpdater) beat(ctx context.Context, client *consul.Client) error {
	services, err := client.LocalServices(ctx, AgentPrefix(u.mode))
	if err != nil {
		return err
	}
	u.found.add(len(services))
	maps.DeleteFunc(u.sent, func(id string, _ update) bool { return services[id].ID == "" })
	if len(services) == 0 {
		return nil
	}
	health, liveness := u.ask()
	checks, err := client.LocalChecks(ctx, consul.CheckPrefix)
	if err != nil {
		return err
	}
	var errs []error
	for _, id := range slices.Sorted(maps.Keys(services)) {
		result := health
		if listenerOf(services[id]) != nomad.HTTP {
			result = liveness
		}
		errs = append(errs, u.publish(ctx, client, services[id], result, checks[TTLCheck.ID(id)]))
	}
	return errors.Join(errs...)
}

// ask asks about liveness apart only if the gate blames the agent, since a server
// whose leader is frozen is silent about its health and alive all the same.
func (u *ttlUpdater) ask() (health, liveness probe.Result) {
	health = u.session.Check()
	if u.mode == nomad.Server && u.checker.Target.IsGate() && health.Outcome == probe.Unhealthy && health.Stage == probe.Connected {
		brief := u.checker
		brief.Liveness, brief.Timeout, brief.Fallback = true, probe.FallbackTimeout, ""
		if result := brief.Check(); result.Outcome == probe.Healthy {
			return health, result
		}
	}
	return health, health.Liveness()
}

// publish registers a check that Consul lacks, or has from an earlier run with
// perhaps another TTL, and updates one that is wrong or getting old.
func (u *ttlUpdater) publish(ctx context.Context, client *consul.Client, s consul.Service, result probe.Result, have consul.Check) error {
	want := &consul.CheckDefinition{
		ID: TTLCheck.ID(s.ID), ServiceID: s.ID, Name: checkName(u.mode, s),
		Notes: `Updated by "healthprobe heartbeat". "TTL expired" means that it is not running, or cannot reach Consul.`,
	}
	want.TTL, want.Status = u.TTL.String(), result.Outcome.Or(u.OnUnknown).State()
	last, ours := u.sent[s.ID]
	if !ours || have.CheckID == "" {
		if err := client.Register(ctx, want); err != nil {
			return fmt.Errorf("registering a check on %s: %w", s.ID, err)
		}
		u.log.Info("attached a check", "service", s.ID, "check", want.ID)
	} else if have.Status == want.Status && last.output == result.String() && time.Since(last.at) < u.TTL/3 {
		return nil
	}
	now := time.Now()
	if err := client.Update(ctx, want.ID, want.Status, result.String()); err != nil {
		return fmt.Errorf("updating the check on %s: %w", s.ID, err)
	}
	u.sent[s.ID] = update{result.String(), now}
	return nil
}
