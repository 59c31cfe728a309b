package heartbeat

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe"
)

const (
	// retryRefusal is how long the reporter waits before it tries a refused registration again.
	retryRefusal = time.Minute
	// updatesPerTTL is how often the check is updated within its TTL while nothing changes.
	updatesPerTTL = 3
)

// A reporter keeps the heartbeat's own service in Consul. The service passes while every verdict
// is known, warns while one is not, and turns critical when the heartbeat is gone.
type reporter struct {
	Options
	log *slog.Logger

	// registeredAt is the date of the Report that Consul has, or zero if the service must be registered.
	registeredAt time.Time
	// dueAt is when the Report needs a new date, if nothing else in it has changed by then.
	dueAt time.Time
	// refusedAt is when Consul last refused to register the service, or zero.
	refusedAt time.Time
	// output and updatedAt describe the last update of the service's check.
	output    string
	updatedAt time.Time
}

// registerAgain makes the next update register the service again.
func (r *reporter) registerAgain() {
	r.registeredAt = time.Time{}
	r.refusedAt = time.Time{}
}

// update registers the service or updates its check, if either is due.
// problems says what keeps the agent from being fully watched, and is "" if nothing does.
func (r *reporter) update(
	ctx context.Context, client *consul.Client, local consul.Registry, report Report, problems string,
) error {
	if time.Since(r.refusedAt) < retryRefusal {
		return nil
	}
	result := probe.Resultf(probe.Healthy, "watching the agent")
	if problems != "" {
		result = probe.Resultf(probe.Unknown, "%.2000s", problems)
	}
	status, output := result.Outcome.State(), result.String()
	id := consul.HeartbeatID(r.Node)
	current := local.Checks[id]

	report.Date = r.registeredAt
	hasChanged := !maps.Equal(local.Services[id].Meta, report.Meta())
	mustRegister := hasChanged || current.CheckID == "" || r.needsNewDate(time.Now())
	isUpToDate := !isOutdated(current, r.output, status, output) && time.Since(r.updatedAt) < r.TTL/updatesPerTTL
	if !mustRegister && isUpToDate {
		return nil
	}
	if mustRegister {
		report.Date = time.Now()
		err := client.RegisterService(ctx, r.defineService(report.Meta(), status))
		if consul.StatusOf(err) == http.StatusForbidden && hasVerdict(r.Node, local.Checks) {
			r.noteRefusal()
			return nil
		}
		if err != nil {
			return fmt.Errorf("registering the service %s: %w", consul.HeartbeatService, err)
		}
		r.noteRegistration(report.Date)
	}
	now := time.Now()
	if err := client.Update(ctx, id, status, output); err != nil {
		return fmt.Errorf("updating the service %s: %w", consul.HeartbeatService, err)
	}
	r.output, r.updatedAt = output, now
	return nil
}

// noteRegistration sets the time for the next. That is random, so that nodes
// which have started together do not write to Consul's catalog together.
func (r *reporter) noteRegistration(now time.Time) {
	// Round(0) leaves the wall clock, which also runs while the machine is suspended.
	r.registeredAt = now.Round(0)
	r.dueAt = r.registeredAt.Add(r.ReportEvery + rand.N(r.ReportEvery/2+1)) //nolint:gosec // this guards no secret
}

func (r *reporter) needsNewDate(now time.Time) bool {
	clockWasSetBack := now.Before(r.registeredAt)
	return r.registeredAt.IsZero() || now.After(r.dueAt) || clockWasSetBack
}

func (r *reporter) defineService(meta map[string]string, status string) *consul.ServiceDefinition {
	id := consul.HeartbeatID(r.Node)
	check := &consul.ServiceCheck{
		CheckID: id,
		Name:    "healthcert heartbeat",
		TTL:     r.TTL.String(),
		Status:  status,
		Notes:   consul.CheckNotes(r.Node, time.Now(), ""),
	}
	return &consul.ServiceDefinition{ID: id, Name: consul.HeartbeatService, Meta: meta, Check: check}
}

// noteRefusal records that the token may write Nomad's services but not the heartbeat's own, like a token
// that was made for the retired checker consul-ttl. Such a token is enough for the verdicts.
func (r *reporter) noteRefusal() {
	if r.refusedAt.IsZero() {
		r.log.Warn("the token may not write the service "+consul.HeartbeatService+
			`, so the agent has its verdicts but no TCP check, and "healthcert fleet" cannot see it`,
			"fix", `"healthcert verify" prints the command that makes a new token`)
	}
	r.refusedAt = time.Now()
}

// hasVerdict reports whether a node's heartbeat has registered any verdict.
func hasVerdict(node string, checks map[string]consul.Check) bool {
	for _, check := range checks {
		if check.CheckID == consul.VerdictCheck.ID(check.ServiceID) && consul.Owns(node, check) {
			return true
		}
	}
	return false
}
