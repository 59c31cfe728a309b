package up

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/healthcert/healthcert/internal/file/group"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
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
	p.Checker = r.chooseChecker(ctx)
	r.result.Checker, p.Group = p.Checker, r.chooseGroup()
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

// chooseChecker returns the checker that the flag names, or that the node has, or that suits it.
// If Nomad is set up for a Consul that is silent, the look refuses the choice.
func (r *run) chooseChecker(ctx context.Context) checker.Kind {
	p := r.plan
	had, _ := checker.Lookup(p.Previous.Checker)
	// Going back to a file of Consul's once it is undone would need a restart of Nomad.
	undone := had.DefinesServices && len(p.Previous.Files) == 0
	switch {
	case r.Checker != "" || p.NoAgent || p.Previous.Exists() && !undone:
		return p.Checker
	case p.Agent.Consul.Mentioned || look.ConsulAnswers(ctx, p.Agent):
		return checker.Consul
	}
	return checker.HTTP
}

// chooseGroup returns the group of whoever runs the check, or "" to leave the identity's group as it is.
func (r *run) chooseGroup() string {
	p := r.plan
	keep := p.ExistingGroup() != "" && (!r.packaged || p.Checker == p.Previous.Checker)
	if p.Group != "" || keep || os.Geteuid() != 0 {
		return p.Group
	}
	name := checker.DaemonGroup
	if spec, _ := checker.Lookup(p.Checker); p.Checker == checker.ConsulScript {
		name = "consul"
	} else if spec.Daemon == nil {
		return ""
	}
	if _, err := group.Lookup(name); err != nil {
		return ""
	}
	return name
}

// checkChangeOfChecker refuses to leave behind the checks of a heartbeat that this run cannot stop.
func (r *run) checkChangeOfChecker() error {
	if previous := r.plan.Previous; r.NoStart && r.leavesHeartbeat(previous) {
		return fmt.Errorf("the checks of %s would stay in Consul; stop the heartbeat, and first run: %s", previous.Checker, r.plan.Command("healthcert", "down"))
	}
	return nil
}
