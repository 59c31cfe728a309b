package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/render"
)

const (
	// DefaultWait is how long up waits for the node to work, unless told otherwise.
	DefaultWait     = 30 * time.Second
	rollBackTimeout = time.Minute
)

// An Outcome says how a command went. Its JSON is what "healthcert up --json" and "healthcert down --json" print.
type Outcome struct {
	OK bool `json:"ok"`
	// Changed is true if the node is not as it was, or in a dry run if a real run would change it.
	Changed bool `json:"changed"`
	// Checker is the first of Checkers.
	Checker  render.Kind   `json:"checker"`
	Checkers []render.Kind `json:"checkers"`
	Problems []Problem     `json:"problems"`
	// Steps are what is left to the operator.
	Steps []string `json:"steps"`
}

// Run carries out a request that changes the node. If a set-up fails or ctx ends, it puts the node back as it was.
func (h Host) Run(ctx context.Context, r Request) (Outcome, error) {
	a := &applier{Host: h}
	afterword, err := a.run(ctx, r)
	outcome := Outcome{
		OK: err == nil, Changed: a.changed, Checkers: a.plan.kinds(),
		Problems: ProblemsOf(err), Steps: append([]string{}, a.steps...),
	}
	if len(outcome.Checkers) > 0 {
		outcome.Checker = outcome.Checkers[0]
	}
	if err == nil {
		return outcome, nil
	}
	dir := filepath.Dir(r.ConfigPath)
	if errors.Is(CanWriteIn(dir), fs.ErrPermission) {
		afterword = strings.TrimSpace("Run it as root, since this user cannot write in " + dir + ". " + afterword)
	}
	if afterword != "" {
		err = fmt.Errorf("%w\n%s", err, afterword)
	}
	return outcome, err
}

// run does the work of Run. If it fails, afterword is a sentence that says in which state the node is left.
func (a *applier) run(ctx context.Context, r Request) (afterword string, err error) {
	const nothingWritten = "Nothing was written"
	r, err = r.withAbsolutePaths()
	if err != nil {
		return "", err
	}
	r.Variables, err = a.chooseVariables(r)
	if err != nil {
		return nothingWritten, err
	}
	lock, err := takeLock(ctx, r)
	if err != nil {
		return "", err
	}
	defer lock.release()
	a.plan, err = a.Plan(ctx, r)
	if err == nil && r.Goal.SetsUp() {
		err = a.preflight(ctx)
	}
	err = cmp.Or(context.Cause(ctx), err)
	if err != nil {
		return nothingWritten, err
	}
	a.printChoices()
	if r.DryRun {
		a.preview()
		return "", nil
	}
	if err := errors.Join(lock.noteStateDir(a.plan.Spec.StateDir), a.plan.removeHalfWritten()); err != nil {
		return nothingWritten, err
	}
	if err := a.migrateCRLs(ctx); err != nil {
		return nothingWritten, err
	}
	undo, err := a.applyAndCheck(ctx)
	switch {
	case err == nil:
		a.printSummary()
		return "", nil
	case r.Goal == Purge && errors.Is(err, ErrStillAttached): // the next purge will no longer know the delegate
		a.printSteps(append(a.plan.stepsForDown(), a.plan.Leftovers.Other...))
		return "", err
	case r.Goal.takesDown():
		return "", err
	}
	return a.rollBack(ctx, undo), err
}

// preflight returns every problem that stands in the way, and logs the notes.
func (a *applier) preflight(ctx context.Context) error {
	phases := Static
	if a.plan.Spec.Goal == Up {
		phases |= Before
	}
	errs := []error{a.plan.Facts.Issuer.Err}
	saysTheSame := func(a, b Finding) bool { return a.String() == b.String() }
	findings := append(a.runChecks(ctx, phases, a.plan), a.plan.droppedSources()...)
	for _, f := range slices.CompactFunc(findings, saysTheSame) {
		if f.Result.IsProblem() && !f.IsEffect {
			errs = append(errs, &Problem{What: f.What, Fix: f.Fix})
		} else if f.Result == Note {
			a.Log.Warn(f.String())
		}
	}
	return errors.Join(errs...)
}

// applyAndCheck makes the changes. If that starts the programs, it waits until they work.
func (a *applier) applyAndCheck(ctx context.Context) (undo []Change, err error) {
	s := a.plan.Spec
	changes := a.plan.Changes
	if s.startsUnits() {
		changes = withRenewerTrial(changes)
	}
	undo, err = a.Apply(ctx, changes)
	if err != nil || !s.startsUnits() {
		return undo, err
	}
	waiting, cancel := a.withinWait(ctx)
	defer cancel()
	stored := Request{Goal: Inspect, ConfigPath: s.ConfigPath}
	findings, err := a.awaitChecks(waiting, stored, func(f Finding) bool { return f.IsVital })
	vital := vitalProblems(findings)
	noRoundFinished := len(findings) == 0
	if len(vital) > 0 || noRoundFinished || ctx.Err() != nil {
		return undo, errors.Join(append([]error{err}, vital...)...)
	}
	// Any other problem was there before, or lies elsewhere. It must not block a change that may be urgent.
	for _, f := range findings {
		if (f.Result.IsProblem() && !f.IsEffect) || f.Result == Note {
			a.Log.Warn(f.Target + ": " + f.String())
		}
	}
	printAction(a.Out, "verified", a.plan.proof())
	return undo, nil
}

func vitalProblems(findings []Finding) (problems []error) {
	for _, f := range findings {
		if f.Result.IsProblem() && f.IsVital {
			problems = append(problems, &Problem{What: f.Target + ", " + f.Request + ": " + f.What, Fix: f.Fix})
		}
	}
	return problems
}

// withinWait limits ctx to what is left of --wait. That time covers both starting the units and checking them.
func (a *applier) withinWait(ctx context.Context) (context.Context, context.CancelFunc) {
	wait := cmp.Or(a.plan.Spec.Wait, DefaultWait)
	if a.deadline.IsZero() {
		a.deadline = time.Now().Add(wait)
	}
	tooSlow := problemf("correct what else is named here, or give a longer --wait",
		"the node did not come up within %s", wait)
	return context.WithDeadlineCause(ctx, a.deadline, tooSlow)
}

// rollBack undoes a set-up, and says how that went.
func (a *applier) rollBack(ctx context.Context, undo []Change) string {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollBackTimeout)
	defer cancel()
	if err := a.Undo(ctx, undo); err != nil {
		a.changed = true
		return fmt.Sprintf("The roll-back failed too, so run %q: %v", a.plan.Spec.Command("healthcert", "down"), err)
	}
	a.changed = a.wroteStandIn
	if a.wroteStandIn {
		return "Rolled back, apart from the stand-in: " + a.plan.Facts.Have.StandIn.Path + " now has TCP checks alone"
	}
	return "Rolled back: the node is as it was"
}
