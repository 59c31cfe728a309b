package up

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// ourUnits returns the units that Up may change, in the order in which they start.
func ourUnits() []systemd.Unit {
	return []systemd.Unit{systemd.Gate, systemd.Renewer, systemd.Relay, systemd.Heartbeat, systemd.PublisherSocket, systemd.Publisher}
}

type unitState struct{ enabled, active bool }

func readUnit(ctx context.Context, manager systemd.Manager, unit systemd.Unit) unitState {
	return unitState{manager.IsEnabled(ctx, unit), manager.IsActive(ctx, unit)}
}

func (r *run) readUnits(ctx context.Context) map[systemd.Unit]unitState {
	states := map[systemd.Unit]unitState{}
	for _, unit := range ourUnits() {
		states[unit] = readUnit(ctx, r.Systemd, unit)
	}
	return states
}

// An action is what happens to a unit.
type action string

const (
	start   action = "start"
	restart action = "restart"
	reload  action = "reload"
	stop    action = "stop"
)

type unitChange struct {
	unit   systemd.Unit
	action action
}

// unitChanges returns what must happen to the units, in order. A daemon that is no longer needed stops first.
func (r *run) unitChanges(ctx context.Context, states map[systemd.Unit]unitState, written bootstrap.Result) (changes []unitChange) {
	needed := r.plan.Units()
	if !r.Systemd.IsEnabled(ctx, systemd.RenewTimer) {
		needed = append(needed, systemd.Renewer)
	}
	slices.SortFunc(needed, func(a, b systemd.Unit) int { return slices.Index(ourUnits(), a) - slices.Index(ourUnits(), b) })
	for _, unit := range ourUnits() {
		if !readsConfig(unit) && !slices.Contains(needed, unit) && states[unit] != (unitState{}) {
			changes = append(changes, unitChange{unit, stop})
		}
	}
	for _, unit := range needed {
		switch state := states[unit]; {
		case state.active && r.daemonIsOutdated(ctx, unit, written):
			changes = append(changes, unitChange{unit, restart})
		case !state.active || !state.enabled:
			changes = append(changes, unitChange{unit, start})
		case readsConfig(unit) && slices.Contains(written.Written, r.plan.ConfigPath):
			changes = append(changes, unitChange{unit, reload})
		}
	}
	return changes
}

// readsConfig reports whether a unit reads our config file. The others are healthprobe's, which takes only arguments.
func readsConfig(unit systemd.Unit) bool { return unit == systemd.Gate || unit == systemd.Renewer }

// daemonIsOutdated reports whether a unit runs a daemon with other arguments than the plan's.
func (r *run) daemonIsOutdated(ctx context.Context, unit systemd.Unit, written bootstrap.Result) bool {
	for _, d := range r.plan.Daemons() {
		if unit == systemd.Unit(d.Unit()+".service") && slices.Contains(written.Written, r.envFile(d.Daemon)) {
			return true
		}
	}
	if unit != systemd.Heartbeat || r.plan.Checker != checker.Consul {
		return false
	}
	// An earlier run of bootstrap may have written the new arguments.
	digest, err := r.plan.Target.HeartbeatDigest()
	return err == nil && r.attachment().ownService(ctx).Meta[heartbeat.MetaSettings] != digest
}

func (r *run) envFile(d *checker.Daemon) string {
	return filepath.Join(filepath.Dir(r.plan.ConfigPath), d.EnvFileName())
}

func (r *run) attachment() attachment {
	return attachment{r.plan.Target.Config.Node, r.plan.Agent, r.plan.ConsulTokenFile}
}

// leavesHeartbeat reports whether the node had a heartbeat whose checks the new checker does not take over.
func (r *run) leavesHeartbeat(previous record.Record) bool {
	return previous.Checker.Attaches() && len(previous.Files) > 0 && r.plan.Checker != previous.Checker && r.plan.Checker != checker.Consul
}

// start brings the units in line with the files, and waits until the node works.
func (r *run) start(ctx context.Context, before *snapshot, written bootstrap.Result) error {
	if written.NeedsReload != nil {
		return fmt.Errorf(`%w; set CONSUL_HTTP_TOKEN to a token that may reload it, or first run "healthcert down"`, written.NeedsReload)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, r.Wait, fmt.Errorf("the node did not come up within %s", r.Wait))
	defer cancel()
	if err := r.detachEarlierChecks(ctx, before); err != nil {
		return err
	}
	for _, change := range r.unitChanges(ctx, r.readUnits(ctx), written) {
		before.touched, r.result.Changed = append(before.touched, change), true
		if err := r.apply(ctx, change); err != nil {
			return fmt.Errorf("%s did not %s: %w; journalctl -u %[1]s", change.unit, change.action, cmp.Or(context.Cause(ctx), err))
		}
	}
	return r.awaitWorking(ctx, written)
}

// detachEarlierChecks stops the heartbeat and removes its checks, if nothing will keep those up to date.
func (r *run) detachEarlierChecks(ctx context.Context, before *snapshot) error {
	renamed := before.attachment.node != r.attachment().node
	if !r.leavesHeartbeat(before.record) && (!before.attached || r.plan.Checker == checker.Consul && !renamed) {
		return nil
	}
	before.touched, r.result.Changed = append(before.touched, unitChange{systemd.Heartbeat, stop}), true
	if err := r.Systemd.Stop(ctx, systemd.Heartbeat); err != nil {
		return err
	}
	_, err := before.attachment.detach(ctx)
	return err
}

func (r *run) apply(ctx context.Context, change unitChange) (err error) {
	done := ""
	switch change.action {
	case start:
		done, err = "started", r.Systemd.Enable(ctx, change.unit)
	case restart:
		if done, err = "restarted", r.Systemd.RestartIfRunning(ctx, change.unit); err == nil {
			err = r.Systemd.Enable(ctx, change.unit)
		}
	case reload:
		done, err = "reloaded", r.Systemd.Reload(ctx, change.unit)
	case stop:
		done, err = "stopped", r.Systemd.Disable(ctx, change.unit)
	}
	if err == nil {
		bootstrap.PrintAction(r.out, done, string(change.unit))
	}
	return err
}
