package verify

import (
	"context"
	"log/slog"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
	"github.com/healthcert/healthcert/internal/setup/systemd"
	"github.com/healthcert/healthcert/renew"
)

const (
	// stuckAfter is how long the renewer's loop, which turns every 2 s, may stand still.
	stuckAfter = 10 * time.Second
	// overdueAfter allows for two runs of the packaged timer.
	overdueAfter = 30 * time.Minute
)

// A renewal is the evidence of how a node's identities are renewed.
type renewal struct {
	now   time.Time
	state renewer.State
	// configDigest is that of the config file as it is now.
	configDigest string
	identities   []renew.Status
	// packaged is true if systemd runs and the packaged units would serve this config.
	// Only then are the other two known.
	packaged, serviceActive, timerActive bool
}

// checkRenewer checks that something renews the identities, on the current config and in time.
// outdated is the row of our config if that has drifted, or zero.
func (n node) checkRenewer(ctx context.Context, outdated Check) []Check {
	identities, err := renewer.New(n.config, slog.New(slog.DiscardHandler))
	var r renewal
	settle(ctx, func() bool {
		if r.configDigest = renewer.ConfigDigest(n.config.Path); err == nil {
			r.state, err = renewer.ReadState(n.config.StateDir)
		}
		return err != nil || r.state.LastTurn.IsZero() || r.state.Config == r.configDigest && r.state.Error == ""
	})
	if err != nil {
		return []Check{row("renewer", "running").withResult(Unknown, "%v", err)}
	}
	r.identities, r.now = identities.Status(), time.Now()
	if units := systemd.Local(); units.Running && n.config.Path == config.DefaultPath {
		r.packaged, r.serviceActive, r.timerActive = true, units.IsActive(ctx, systemd.Renewer), units.IsActive(ctx, systemd.RenewTimer)
	}
	checks := []Check{n.judgeRenewer(r)}
	for _, id := range r.identities {
		checks = append(checks, blame(outdated, n.judgeRenewals(r, id))...)
	}
	for _, source := range identities.CRLs().Statuses() {
		checks = append(checks, judgeCRL(source))
	}
	return checks
}

// judgeCRL never fails, since the node works as before whatever a source does.
func judgeCRL(source crlsync.Status) Check {
	c := row("renewer", "fetch "+string(source.Source))
	if warning := source.Warning(); warning != "" {
		return c.withResult(Skipped, "warning: %.600s", warning)
	}
	return c.withResult(Pass, "it has %s", source.Summary())
}

func (n node) judgeRenewer(r renewal) Check {
	const restart = `"systemctl restart healthcert"`
	c, running := row("renewer", "running"), !r.state.LastTurn.IsZero()
	start := `run "systemctl enable --now healthcert", or keep ` + n.command("renew") + " running, or have cron run " + n.command("renew", "--once")
	switch {
	case running && r.now.Sub(r.state.LastTurn) > stuckAfter:
		return c.withResult(Fail, "it has been stuck since %s; run %s", r.state.LastTurn.UTC().Format(time.RFC3339), restart)
	case running && !r.state.Found:
		return c.withResult(Unknown, "it runs, but cannot write %s in %s to say on which config; make room there", renewer.StateFile, n.config.StateDir)
	case r.state.Once:
		return c.withResult(Pass, `the node renews with "renew --once", from a timer or cron`)
	case running && r.state.Error != "":
		return c.withResult(Fail, "it runs on an earlier config, because it cannot apply this one: %.400s", r.state.Error)
	case running && r.state.Config != r.configDigest:
		return c.withResult(Fail, "it runs on another config than %s; run %s", n.config.Path, restart)
	case running:
		return c.withResult(Pass, "it runs on the current config")
	case r.timerActive:
		return c.withResult(Pass, "%s is on", systemd.RenewTimer)
	case r.state.Error != "":
		return c.withResult(Fail, "it has stopped, and could not apply its config: %.400s. Then run %s", r.state.Error, restart)
	case r.serviceActive:
		return c.withResult(Fail, "%s is active but does not say on which config, as if an earlier release were still running; run %s", systemd.Renewer, restart)
	case r.state.Found:
		return c.withResult(Fail, "it has stopped, so the identities will expire; %s", start)
	case r.packaged:
		return c.withResult(Fail, "neither %s nor %s is on, so the identities will expire; %s", systemd.Renewer, systemd.RenewTimer, start)
	case n.Up:
		return c.withResult(Fail, "it has never run, so the identities will expire; %s", start)
	}
	return c.withResult(Skipped, "there is no sign yet that a renewer has run; %s", start)
}

// judgeRenewals judges whether one identity is in fact being renewed.
func (n node) judgeRenewals(r renewal, id renew.Status) Check {
	c := row("renewer", "identity "+id.Name)
	// Cron may run seldom, so it gets half of the time between the due date and the expiry.
	grace := max(id.Expires.Sub(id.NextRenewal)/2, 0)
	if !r.state.Once {
		grace = min(grace, overdueAfter)
	}
	switch once := n.command("renew", "--once"); {
	case id.State != renew.Valid:
		return c.withResult(Fail, "it is %s: %.300s; run %s", id.State, id.Problem, once)
	case id.LastError != "":
		return c.withResult(Fail, "the last attempt failed: %.300s; mend that, and run %s", id.LastError, once)
	case r.now.After(id.NextRenewal.Add(grace)):
		return c.withResult(Fail, "its renewal has been due since %s; run %s, and see that the renewer, its timer or cron runs", id.NextRenewal.Format(time.RFC3339), once)
	}
	return c.withResult(Pass, "its renewal is not overdue")
}
