package bootstrap

import (
	"context"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/internal/setup/record"
)

// Apply makes the planned changes, and prints them and the remaining steps to out.
// In a dry run it only prints.
func (p *Plan) Apply(ctx context.Context, out io.Writer) (Result, error) {
	heading := "Remaining steps:"
	if p.checkerFilesUnchanged() {
		heading = "The checker's files are as before. Remaining steps, unless you took them then:"
	}
	w := &writer{out: out, dryRun: p.DryRun}
	if err := p.installDelegate(ctx, w); err != nil {
		return Result{}, err
	}
	// Issuing comes before any config, so that if the CA refuses, no checker is left without its identity.
	for _, label := range slices.Compact([]string{IdentityLabel, p.checkerLabel()}) {
		if err := p.issue(ctx, w, label); err != nil {
			return Result{}, err
		}
	}
	if err := p.writeFiles(w); err != nil {
		return Result{}, err
	}
	w.printSteps(heading, p.steps)
	return Result{Files: paths(p.checkerFiles), Removed: w.removed}, nil
}

func (p *Plan) checkerFilesUnchanged() bool {
	return slices.Equal(p.previous.Files, paths(p.checkerFiles)) &&
		!slices.ContainsFunc(p.checkerFiles, func(f plannedFile) bool { return !f.isUpToDate() })
}

func (p *Plan) installDelegate(ctx context.Context, w *writer) error {
	if p.newDelegate == nil {
		return nil
	}
	if !p.DryRun {
		files, err := delegate.Files(*p.newDelegate)
		if err != nil {
			return err
		}
		dir, err := atomicdir.Lock(ctx, p.delegateDir(), 0o700)
		if err != nil {
			return err
		}
		defer dir.Unlock()
		if err := dir.Replace(files); err != nil {
			return err
		}
	}
	w.printAction("wrote", "would write", "the delegate in "+p.delegateDir())
	return nil
}

// issue issues the identity with the given label if it is missing, due or no longer right.
func (p *Plan) issue(ctx context.Context, w *writer, label string) error {
	n, err := renewer.New(p.config, p.log, label)
	if err != nil {
		return err
	}
	if p.DryRun {
		s := n.Status()[0]
		w.printIssued(s, p.newDelegate != nil || !s.NextRenewal.After(time.Now()))
		return nil
	}
	outcomes, err := n.Once(ctx)
	if err == nil {
		w.printIssued(outcomes[0].Status, outcomes[0].Changed)
	}
	return err
}

// writeFiles writes the planned files, and removes those of the previous run that are no longer needed.
func (p *Plan) writeFiles(w *writer) error {
	wanted := paths(p.checkerFiles)
	stale := slices.DeleteFunc(slices.Clone(p.previous.Files), func(path string) bool { return slices.Contains(wanted, path) })
	// Record the old and the new files first, so that after a crash Undo still finds all of them.
	if err := w.saveRecord(p.StateDir, p.record(slices.Concat(wanted, stale))); err != nil {
		return err
	}
	for _, f := range slices.Concat([]plannedFile{p.configFile}, p.checkerFiles) {
		if err := w.write(f); err != nil {
			return err
		}
	}
	if err := w.remove(stale); err != nil {
		return err
	}
	return w.saveRecord(p.StateDir, p.record(wanted))
}

// record returns this run's record, with the given files listed as bootstrap's.
func (p *Plan) record(files []string) record.Record {
	return record.Record{Choices: p.Choices, NomadName: strings.ToLower(p.agent.Name), Files: files, State: p.previous.State}
}
