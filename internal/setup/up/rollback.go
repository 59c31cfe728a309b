package up

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

const rollBackTimeout = time.Minute

// A snapshot is the node as it was before Up wrote anything.
type snapshot struct {
	record   record.Record
	files    savedFiles
	hadState bool
	units    map[systemd.Unit]unitState
	// attached is true if Consul had the fail-safe heartbeat's service.
	attachment attachment
	attached   bool
	// touched are the changes to units that the run has begun since.
	touched []unitChange
}

func (r *run) takeSnapshot(ctx context.Context) (s *snapshot, err error) {
	p := r.plan
	_, noState := os.Stat(p.StateDir)
	s = &snapshot{record: p.Previous, hadState: !errors.Is(noState, fs.ErrNotExist), attachment: r.attachment()}
	if p.Existing != nil {
		s.attachment.node = p.Existing.Node
	}
	if r.packaged {
		s.units = r.readUnits(ctx)
		s.attached = (p.Agent.Consul.Mentioned || p.Checker.UsesConsul()) && s.attachment.ownService(ctx).ID != ""
	}
	s.files, err = saveFiles(append(p.Touches(), filepath.Join(p.StateDir, renewer.StateFile)))
	return s, err
}

// rollBack puts the node back as it was, and returns the cause with word of how that went.
func (r *run) rollBack(ctx context.Context, before *snapshot, written bootstrap.Result, cause error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollBackTimeout)
	defer cancel()
	// Every step is tried, whatever became of those before it.
	var errs []error
	for _, change := range slices.Backward(before.touched) {
		if change.action == restart || !before.units[change.unit].active {
			errs = append(errs, r.Systemd.Stop(ctx, change.unit))
		}
	}
	ranHeartbeat := r.plan.Checker.Attaches() && slices.ContainsFunc(before.touched, func(c unitChange) bool { return c.unit == systemd.Heartbeat })
	if ranHeartbeat && (!before.attached || r.plan.Checker != checker.Consul || before.attachment.node != r.attachment().node) {
		_, err := r.attachment().detach(ctx)
		errs = append(errs, err)
	}
	errs = append(errs, before.files.restore())
	if !before.hadState {
		errs = append(errs, removeState(r.plan.StateDir))
	}
	for _, change := range before.touched {
		state := before.units[change.unit]
		errs = append(errs, r.Systemd.SetEnabled(ctx, change.unit, state.enabled))
		if state.active && change.action == reload {
			errs = append(errs, r.Systemd.Reload(ctx, change.unit))
		} else if state.active {
			errs = append(errs, r.Systemd.Start(ctx, change.unit))
		}
	}
	// This comes last, since the earlier checks need the earlier identity and relay.
	if written.ReloadedConsul {
		handover := bootstrap.Handover{Record: &before.record, Agent: r.plan.Agent, Systemd: r.Systemd}
		errs = append(errs, handover.Reverse(ctx), before.files.restoreFiles(before.record.Files))
	}
	if err := errors.Join(errs...); err != nil {
		r.result.Changed = true
		return fmt.Errorf("%w\nThe roll-back failed too, so run %q: %w", cause, r.plan.Command("healthcert", "down"), err)
	}
	r.result.Changed = false
	return fmt.Errorf("%w\nRolled back: the node is as it was", cause)
}

// removeState removes a state directory that this run made. An unwrapped secret ID stays, since it cannot be had again.
func removeState(dir string) error {
	entries, _ := os.ReadDir(dir) // the run may not have got as far as making it
	var errs []error
	for _, entry := range entries {
		if entry.Name() != renewer.UnwrapDir {
			errs = append(errs, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	_ = os.Remove(dir) // fails if the secret ID is there
	return errors.Join(errs...)
}
