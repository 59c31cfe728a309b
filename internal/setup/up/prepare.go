package up

import (
	"context"
	"errors"
	"fmt"

	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/look"
)

// prepare chooses the checker and the group, makes the plan, and looks at the node. It writes nothing.
func (r *run) prepare(ctx context.Context) (err error) {
	if r.plan, err = bootstrap.Read(r.Options.Options, r.log); err != nil {
		return err
	}
	p := r.plan
	p.Up, r.packaged = true, !r.NoStart && r.Systemd.Running && p.ConfigPath == r.UnitConfig
	if err := r.checkSupervisor(); err != nil {
		return err
	}
	p.ChooseDefaults(ctx, r.Options.Options, r.packaged)
	r.result.Checker = p.Checker
	if err := r.checkChangeOfChecker(); err != nil {
		return err
	}
	planErr := p.Complete()
	if p.Target.Config == nil {
		return planErr
	}
	seen := p.LookPlan()
	if seen.Packaged = r.packaged; r.packaged {
		if seen.Users, err = look.PackagedUsers(); err != nil {
			return err
		}
	}
	report := look.Up(ctx, seen)
	if planErr != nil {
		r.result.Problems = append(r.result.Problems, asProblem(planErr))
	}
	r.result.Problems = append(r.result.Problems, report.Problems...)
	return errors.Join(planErr, p.Warn(report), context.Cause(ctx))
}

// checkSupervisor refuses a run that should start the programs and cannot.
func (r *run) checkSupervisor() error {
	const remedy = "add --no-start, and start the programs yourself"
	switch {
	case r.packaged || r.NoStart || r.DryRun:
		return nil
	case !r.Systemd.Running:
		return bootstrap.Usagef("systemd is not running here; %s", remedy)
	}
	return bootstrap.Usagef("the packaged units read only %s; leave out --config, or %s", r.UnitConfig, remedy)
}

// checkChangeOfChecker refuses to leave behind the checks of a heartbeat that this run cannot stop.
func (r *run) checkChangeOfChecker() error {
	if previous := r.plan.Previous; r.NoStart && r.leavesHeartbeat(previous) {
		return fmt.Errorf("the checks of %s would stay in Consul; stop the heartbeat, and first run: %s", previous.Checker, r.plan.Command("healthcert", "down"))
	}
	return nil
}
