package check

import (
	"context"
	"log/slog"
	"os/exec"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/renew"
)

const (
	// stuckAfter is how long the renewer's loop, which runs every 2 s, may stand still.
	stuckAfter = 10 * time.Second
	// overdueAfter is how late a renewal may be, unless a timer or cron sets the pace.
	overdueAfter = 30 * time.Minute
)

// renewerRuns checks that something renews the identities, on the current config.
func renewerRuns(_ context.Context, p node.Plan) []node.Finding {
	seen := p.Facts.Renewer
	if seen.Err != nil {
		return one(ask(toRenewer, "running").unknown("run this as root", "%v", seen.Err))
	}
	return one(rateRenewer(p, seen.State, renewer.ConfigDigest(p.Spec.ConfigPath), seen.ReadAt))
}

func rateRenewer(p node.Plan, state renewer.State, configDigest string, now time.Time) node.Finding {
	r := ask(toRenewer, "running")
	units := p.Facts.Have.Units
	isRunning := !state.LastActive.IsZero()
	fix := restart(node.RenewerUnit)
	start := "systemctl enable --now healthcert"
	if !p.Systemd.Running || !p.Spec.IsUnitConfig {
		start = `keep "` + p.Spec.Command("healthcert", "renew") + `" running, or have cron run it with --once`
	}
	switch {
	case isRunning && now.Sub(state.LastActive) > stuckAfter:
		return r.fail(fix, "it has been stuck since %s", state.LastActive.UTC().Format(time.RFC3339))
	case isRunning && !state.Found:
		return transient(r.unknown("make room there",
			"it runs, but cannot write %s in %s to say on which config", renewer.StateFile, p.Spec.StateDir))
	case state.IsScheduled(now) && !units[node.RenewerUnit].Enabled: // an enabled service is meant to run
		return r.pass(`the node renews with "renew --once", from a timer or cron`)
	case isRunning && state.Error != "":
		return transient(r.fail("correct the config",
			"it runs on an earlier config, because it cannot apply this one: %.400s", state.Error))
	case isRunning && state.Config != configDigest:
		return transient(r.fail(fix, "it runs on another config than %s", p.Spec.ConfigPath))
	case isRunning:
		return r.pass("it runs on the current config")
	case units[node.RenewTimer].Active:
		return r.pass("%s is on", node.RenewTimer)
	case state.Error != "":
		return r.fail("correct the config, and run "+fix,
			"it has stopped, and could not apply its config: %.400s", state.Error)
	case units[node.RenewerUnit].Active:
		return transient(r.fail("see that its unit may write in "+p.Spec.StateDir+", and run "+fix,
			"%s is active, but does not say on which config", node.RenewerUnit))
	case state.Found:
		return r.fail(start, "it has stopped, so the identities will expire")
	case p.Systemd.Running && p.Spec.IsUnitConfig:
		return r.fail(start,
			"neither %s nor %s is on, so the identities will expire", node.RenewerUnit, node.RenewTimer)
	case p.Spec.Stored.Up:
		return r.fail(start, "it has never run, so the identities will expire")
	}
	return r.note(start, "there is no sign yet that a renewer has run")
}

// renewalsAreOnTime checks that each identity is in fact being renewed.
func renewalsAreOnTime(_ context.Context, p node.Plan) (findings []node.Finding) {
	identities, err := renewer.New(p.Config(), slog.New(slog.DiscardHandler))
	if err != nil {
		return one(ask(toRenewer, "identities").unknown("correct the config", "%v", err))
	}
	isFromCron := p.Facts.Renewer.State.IsScheduled(time.Now())
	renewNow := p.Spec.Command("healthcert", "renew", "--once")
	for _, id := range identities.Status() {
		findings = append(findings, rateRenewal(id, isFromCron, renewNow, time.Now()))
	}
	return findings
}

func rateRenewal(id renew.Status, isFromCron bool, renewNow string, now time.Time) node.Finding {
	life := validity.Period{From: id.Issued, Until: id.Expires}
	r := ask(toRenewer, "identity "+id.Name)
	keepRenewing := "run " + renewNow + ", and see that the renewer, its timer or cron runs"
	switch {
	case id.State != renew.Valid:
		return r.fail("run "+renewNow, "it is %s: %.300s", id.State, id.Problem)
	case id.LastError != "":
		return r.fail("correct that, and run "+renewNow, "the last attempt failed: %.300s", id.LastError)
	case !id.Issued.IsZero() && life.IsInLastThird(now):
		return r.fail(keepRenewing, "it has less than a third of its life left, and %s", ending(life, now))
	case !isFromCron && now.After(id.NextRenewal.Add(overdueAfter)): // cron may run more seldom
		return r.fail(keepRenewing, "its renewal has been due since %s", id.NextRenewal.Format(time.RFC3339))
	}
	return r.pass("its renewal is not overdue")
}

// hooksCanRun finds an on_renew that will fail at the first renewal, days from now.
func hooksCanRun(ctx context.Context, p node.Plan) (findings []node.Finding) {
	for _, id := range p.Config().Identities {
		if len(id.OnRenew) == 0 {
			continue
		}
		r := ask(toRenewer, "on_renew of "+id.Label)
		fix := "install it, or change on_renew in " + p.Spec.ConfigPath
		reloadsHAProxy := slices.Equal(id.OnRenew, render.HAProxy.OnRenew())
		_, err := exec.LookPath(id.OnRenew[0])
		switch {
		case err != nil:
			findings = append(findings, r.fail(fix, "%v", err))
		case reloadsHAProxy && !p.Systemd.Running:
			findings = append(findings, r.note("if HAProxy runs here, change on_renew in "+p.Spec.ConfigPath,
				"systemd is not running, so it cannot reload HAProxy after a renewal"))
		case reloadsHAProxy && p.Systemd.Property(ctx, "haproxy.service", "LoadState") == "not-found":
			findings = append(findings, r.fail(fix,
				"there is no haproxy.service to reload, so HAProxy would keep its certificate until that expires"))
		}
	}
	return findings
}
