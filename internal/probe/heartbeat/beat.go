package heartbeat

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

const (
	// forever is the TTL of a verdict.
	forever = 10 * 365 * 24 * time.Hour
	// dropAfter is how long a check may be critical before Consul drops its service, which a live
	// Nomad then registers again. That ends a verdict that is stuck. It is the least that Consul allows.
	dropAfter = time.Minute
)

// A keeper keeps a TCPCheck and a VerdictCheck on each of the agent's services, and a service of its own.
type keeper struct {
	Options
	log   *slog.Logger
	stats *stats
	found *serviceCount
	// wake asks for a beat at once.
	wake   chan struct{}
	judges map[nomad.Mode]modeJudges
	// registered holds when this run last registered each check under the current token, by ID.
	registered map[string]time.Time
	report     reporter
	// formerNames are other node names under which the agent's verdicts were registered, as before a renaming.
	formerNames map[string]bool
}

// modeJudges are the judges of one mode's HTTP service, and of its others.
type modeJudges struct{ health, liveness *judge }

// newKeeper starts the judges, which run until ctx ends.
func newKeeper(ctx context.Context, o Options, counts *stats, found *serviceCount, log *slog.Logger) *keeper {
	k := &keeper{
		Options: o, log: log, stats: counts, found: found, report: reporter{Options: o, log: log}, formerNames: map[string]bool{},
		wake: make(chan struct{}, 1), judges: map[nomad.Mode]modeJudges{}, registered: map[string]time.Time{},
	}
	for mode, checker := range o.modes() {
		health := newJudge(checker, log.With("agent", mode))
		checker.Liveness = true
		liveness := newJudge(checker, log.With("agent", mode, "asking", "liveness"))
		k.judges[mode] = modeJudges{health, liveness}
		go health.run(ctx, o.Interval, func(s agentService) bool { return s.listener == nomad.HTTP }, k.wake)
		go liveness.run(ctx, o.Interval, func(s agentService) bool { return s.listener != nomad.HTTP }, k.wake)
	}
	return k
}

func (k *keeper) registerAgain() {
	clear(k.registered)
	k.report.registerAgain()
}

// A beat is one comparison of what Consul has with what it should have.
type beat struct {
	*keeper
	client *consul.Client
	checks map[string]consul.Check
	// doubts say what the heartbeat cannot vouch for.
	doubts []string
	// waiting is true if a service has no verdict yet.
	waiting bool
}

func (k *keeper) beat(ctx context.Context, client *consul.Client) (err error) {
	services, err := AgentAndOwnServices(ctx, client)
	if err != nil {
		return err
	}
	b := &beat{keeper: k, client: client}
	if b.checks, err = client.LocalChecks(ctx, consul.CheckPrefix); err != nil {
		return err
	}
	maps.DeleteFunc(k.registered, func(id string, _ time.Time) bool { return b.checks[id].CheckID == "" })

	var errs []error
	attached := map[string]bool{}
	for _, mode := range slices.Sorted(maps.Keys(k.judges)) {
		own, judges := k.agentServices(mode, services, b.checks), k.judges[mode]
		judges.health.follow(own)
		judges.liveness.follow(own)
		for _, s := range own {
			attached[s.ID] = true
			judge := judges.liveness
			if s.listener == nomad.HTTP {
				judge = judges.health
			}
			errs = append(errs, b.attach(ctx, mode, s, judge.latest.Load()))
		}
	}
	if k.found.add(len(attached)); len(attached) == 0 {
		b.doubts = append(b.doubts, "Consul shows none of Nomad's own services")
	}
	errs = append(errs, b.dropOtherVerdicts(ctx, attached), b.dropFormerServices(ctx))
	if err := errors.Join(errs...); err != nil {
		b.doubts = append(b.doubts, "Consul did not take every check; see the heartbeat's log")
	} else if b.waiting {
		b.doubts = append(b.doubts, "waiting for the agent's first answer")
	}
	k.stats.cannotTell.Store(len(b.doubts) > 0)
	return errors.Join(append(errs, k.report.update(ctx, client, services, b.checks, b.doubts))...)
}

// attach brings one service's checks up to date.
func (b *beat) attach(ctx context.Context, mode nomad.Mode, s agentService, found *finding) error {
	verdict, judged := found.verdicts[s.ID]
	if time.Since(found.at) > b.Interval+b.Checker.Timeout+3*secondLook {
		verdict, judged = probe.Resultf(probe.Unknown, "the check through the gate is stuck"), true
	}
	if !judged {
		b.waiting = true
		return b.keepTCPCheck(ctx, mode, s, false)
	}
	if verdict.Outcome == probe.Unknown {
		b.doubts = append(b.doubts, verdict.Cause)
	}
	// While the agent answers, a port that this node cannot reach proves nothing, unless it is a leftover.
	trustClosedPort := verdict.Outcome == probe.Unhealthy && !found.answered || len(s.rivals) > 0
	if err := errors.Join(b.keepVerdict(ctx, mode, s, verdict), b.keepTCPCheck(ctx, mode, s, trustClosedPort)); err != nil {
		return err
	}
	if _, checked := b.registered[TCPCheck.ID(s.ID)]; !checked {
		b.doubts = append(b.doubts, fmt.Sprintf("this node cannot reach %s, so that has no TCP check", s.registered))
	}
	// The check that the retired checker consul-ttl has left would soon run out.
	if _, left := b.checks[TTLCheck.ID(s.ID)]; left {
		return b.client.Deregister(ctx, TTLCheck.ID(s.ID))
	}
	return nil
}

// keepVerdict sets the verdict. Many consumers drop a service that only warns, so "cannot tell" passes.
func (b *beat) keepVerdict(ctx context.Context, mode nomad.Mode, s agentService, verdict probe.Result) error {
	id, status := VerdictCheck.ID(s.ID), verdict.Outcome.Or(probe.Healthy).State()
	have := b.checks[id]
	if owner := OwnerOf(have); owner != "" && owner != b.Node {
		b.formerNames[owner] = true
	}
	last, ours := b.registered[id]
	// Registering again restarts the clock of dropAfter, which must not take the service from an agent
	// that is frozen or leaderless: it would return late, or at once with no check. The TCP check lets a dead one's go.
	holdOn := status == consul.Critical && have.Status == status && time.Since(last) > dropAfter/3
	if !ours || holdOn || !Owns(b.Node, have) {
		check := b.definition(VerdictCheck, checkName(mode, s.Service), s, status)
		check.TTL = forever.String()
		if err := b.register(ctx, check); err != nil {
			return err
		}
	} else if have.Status == status && have.Output == verdict.String() {
		return nil
	}
	if err := b.client.Update(ctx, id, status, verdict.String()); err != nil {
		return fmt.Errorf("updating the verdict on %s: %w", s.ID, err)
	}
	return nil
}

// keepTCPCheck registers the TCP check if it is missing, and looks for a better address while it fails.
// It registers a check that would fail only if trustClosedPort.
func (b *beat) keepTCPCheck(ctx context.Context, mode nomad.Mode, s agentService, trustClosedPort bool) error {
	id := TCPCheck.ID(s.ID)
	_, ours := b.registered[id]
	have, exists := b.checks[id]
	if ours && have.Status == consul.Passing {
		return nil
	}
	address, status := s.reachableAt(), consul.Passing
	if address == "" {
		if ours || have.Status == consul.Passing || !exists && !trustClosedPort {
			return nil
		}
		address, status = s.registered, consul.Critical
	}
	check := b.definition(TCPCheck, "Nomad "+string(mode)+" "+string(s.listener)+" port", s, status)
	check.TCP, check.Interval, check.Timeout = address, "1s", "5s"
	return b.register(ctx, check)
}

func (b *beat) definition(kind CheckKind, name string, s agentService, status string) *consul.CheckDefinition {
	// The time makes each registration differ from the last, so Consul copies it to the catalog at once.
	notes := ownerNote(b.Node) + time.Now().UTC().Format(time.RFC3339)
	check := &consul.CheckDefinition{ID: kind.ID(s.ID), ServiceID: s.ID, Name: name, Notes: notes}
	// Nothing would register a service from a file again.
	if check.Status = status; !strings.HasPrefix(s.ID, consul.CheckPrefix) {
		check.DeregisterCriticalServiceAfter = dropAfter.String()
	}
	return check
}

func (b *beat) register(ctx context.Context, check *consul.CheckDefinition) error {
	if err := b.client.Register(ctx, check); err != nil {
		return fmt.Errorf("registering a check on %s: %w", check.ServiceID, err)
	}
	if _, again := b.registered[check.ID]; !again {
		b.log.Info("attached a check", "service", check.ServiceID, "check", check.ID, "checks", cmp.Or(check.TCP, "the gate"))
	}
	b.registered[check.ID] = time.Now()
	return nil
}

// dropOtherVerdicts takes our verdict off services that have turned out not to be the agent's.
func (b *beat) dropOtherVerdicts(ctx context.Context, attached map[string]bool) error {
	var errs []error
	for id, check := range b.checks {
		if id == VerdictCheck.ID(check.ServiceID) && Owns(b.Node, check) && !attached[check.ServiceID] {
			errs = append(errs, b.client.Deregister(ctx, id))
		}
	}
	return errors.Join(errs...)
}

// dropFormerServices removes the service that this node's heartbeat kept under
// an earlier name, once that heartbeat has stopped. It would stay critical for ever.
func (b *beat) dropFormerServices(ctx context.Context) error {
	var errs []error
	for name := range b.formerNames {
		switch check, exists := b.checks[ServiceID(name)]; {
		case !exists:
			delete(b.formerNames, name)
		case check.Status != consul.Passing:
			errs = append(errs, b.client.DeregisterService(ctx, ServiceID(name)))
		}
	}
	return errors.Join(errs...)
}
