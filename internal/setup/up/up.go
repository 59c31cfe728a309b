// Package up is the commands "healthcert up" and "healthcert down", which put the checks
// on a running node and take them off again. Neither restarts Nomad or Consul.
package up

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
)

// DefaultWait is how long Up waits for the node to work, unless told otherwise.
const DefaultWait = 30 * time.Second

// Options are the flags of "healthcert up". Options.Systemd starts the units.
type Options struct {
	bootstrap.Options
	// UnitConfig is the config file that the packaged units read. They can run no other.
	UnitConfig string
	// NoStart leaves the programs to another supervisor.
	NoStart bool
	// Wait limits the time for starting and verifying. Zero means DefaultWait.
	Wait time.Duration
}

// A run is one call of Up.
type run struct {
	Options
	plan *bootstrap.Plan
	out  io.Writer
	log  *slog.Logger
	// packaged is true if the packaged units run the programs, or would in a real run.
	packaged bool
	result   Result
}

// Up looks at the node, writes its files, starts its units and verifies it. If that fails or ctx
// ends, it puts the node back as it was. It prints what it does to out, and logs its warnings.
func Up(ctx context.Context, o Options, out io.Writer, log *slog.Logger) (Result, error) {
	o.Wait = cmp.Or(o.Wait, DefaultWait)
	r := &run{Options: o, out: out, log: log, result: Result{Checker: o.Checker}}
	err := r.run(ctx)
	r.result.conclude(err)
	return r.result, err
}

func (r *run) run(ctx context.Context) error {
	unlock, err := r.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := r.prepare(ctx); err != nil {
		return fmt.Errorf("%w\nNothing was written", err)
	}
	if r.DryRun {
		return r.preview(ctx)
	}
	before, err := r.takeSnapshot(ctx)
	if err != nil {
		return err
	}
	written, err := r.plan.Write(ctx, r.out)
	r.result.Changed = written.Changed
	if errors.Is(err, bootstrap.ErrNotReloaded) {
		return err // only the stand-in is written, and it must be there when the operator reloads Consul
	}
	if err == nil && !r.NoStart {
		err = r.start(ctx, before, written)
	}
	if err = cmp.Or(context.Cause(ctx), err); err != nil {
		return r.rollBack(ctx, before, written, err)
	}
	r.printSummary(before, written)
	return nil
}

// preview is the rest of a dry run.
func (r *run) preview(ctx context.Context) error {
	written, err := r.plan.Write(ctx, r.out)
	r.result.Changed = written.Changed
	if err != nil || !r.packaged {
		return err
	}
	for _, change := range r.unitChanges(ctx, r.readUnits(ctx), written) {
		r.result.Changed = true
		bootstrap.PrintAction(r.out, "would "+string(change.action), string(change.unit))
	}
	return nil
}

func (r *run) printSummary(before *snapshot, written bootstrap.Result) {
	p, steps := r.plan, written.Steps
	switch {
	case r.NoStart:
		fmt.Fprintln(r.out, "\nKeep these running:")
		if !p.NoAgent {
			fmt.Fprintf(r.out, "  %s\n", p.Command("healthgate"))
		}
		fmt.Fprintf(r.out, "  %s\n", p.Command("healthcert", "renew"))
		for _, d := range p.Daemons() {
			fmt.Fprintf(r.out, "  %s\n", d.CommandLine(d.Node))
		}
		steps = append(steps, r.supervisorSteps(before, written)...)
	case p.Beside != nil:
		fmt.Fprintf(r.out, "\n%s is up, with the checkers %s and %s.\n", p.Target.Config.Node, p.Checker, checker.JWKS)
	default:
		fmt.Fprintf(r.out, "\n%s is up, with the checker %s.\n", p.Target.Config.Node, p.Checker)
	}
	if written.Changed {
		steps = append(steps, p.CheckerSteps...)
	}
	if p.Checker.Attaches() { // the look has already checked what a heartbeat's steps ask for
		steps = slices.DeleteFunc(steps, func(step string) bool { return slices.Contains(p.Spec.Steps(p.Target), step) })
	}
	if written.Changed && r.packaged {
		steps = append(steps, p.SandboxSteps()...)
	}
	if r.NoStart {
		steps = append(steps, "Prove it: "+p.Command("healthcert", "verify"))
	}
	printEnd(r.out, p.Previous.StandIn, steps)
}

// supervisorSteps returns what must happen to the daemons that ran until now, when Up may not do it.
func (r *run) supervisorSteps(before *snapshot, written bootstrap.Result) (steps []string) {
	for _, kind := range slices.Compact([]checker.Kind{before.record.Checker, checker.JWKS}) {
		earlier, _ := checker.Lookup(kind)
		switch old := earlier.Daemon; {
		case old == nil || !slices.Contains(before.record.Files, r.envFile(old)):
		case slices.Contains(written.Removed, r.envFile(old)):
			steps = append(steps, "Stop "+old.Name())
		case slices.Contains(written.Written, r.envFile(old)):
			steps = append(steps, "Restart "+old.Name()+", whose arguments have changed")
		}
	}
	return steps
}

// printEnd prints the stand-in file, if the node has one, and the operator's steps.
func printEnd(out io.Writer, standIn string, steps []string) {
	if standIn != "" {
		fmt.Fprintf(out, "%s keeps the agent in DNS until Nomad next restarts. After that, up or down removes it.\n", standIn)
	}
	if len(steps) > 0 {
		bootstrap.PrintSteps(out, "Remaining steps:", steps)
	}
}
