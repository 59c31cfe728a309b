package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// Apply makes the planned changes, and prints them and the remaining steps to out.
// In a dry run it only prints.
func (p *Plan) Apply(ctx context.Context, out io.Writer) (Result, error) {
	heading := "Remaining steps:"
	if p.checkerFilesUnchanged() {
		heading = "The checker's files are as before. Remaining steps, unless you took them then:"
	}
	result, err := p.Write(ctx, out)
	if err == nil {
		PrintSteps(out, heading, slices.Concat(result.Steps, p.steps))
	}
	return result, err
}

// Write is Apply without the remaining steps. After an error, the result says what was done until then.
func (p *Plan) Write(ctx context.Context, out io.Writer) (Result, error) {
	w := &writer{out: out, dryRun: p.DryRun, result: Result{Files: paths(p.checkerFiles), Units: p.Units()}}
	err := p.write(ctx, w)
	return w.result, err
}

func (p *Plan) write(ctx context.Context, w *writer) error {
	// This comes first, because a new group would lock the earlier script check out of its identity.
	if p.handsOver() {
		err := Handover{StateDir: p.StateDir, Record: &p.Previous, Agent: p.Agent, Systemd: p.Systemd, DryRun: p.DryRun}.run(ctx, w)
		switch {
		case errors.Is(err, ErrNotReloaded) && !p.changesGroup():
			w.result.NeedsReload = err
			w.result.Steps = append(w.result.Steps, "Before anything else, reload Consul: consul reload")
		case errors.Is(err, ErrNotReloaded):
			return fmt.Errorf(`%w; run "consul reload", and then this command again`, err)
		case err != nil:
			return err
		}
	}
	if err := p.installDelegate(ctx, w); err != nil {
		return err
	}
	if f := p.nodeCAFile; f != nil {
		if err := w.write(*f); err != nil {
			return err
		}
	}
	// Issuing comes before any config, so that if the CA refuses, no checker is left without its identity.
	for _, label := range p.labels() {
		if err := p.issue(ctx, w, label); err != nil {
			return err
		}
	}
	return p.writeFiles(w)
}

// labels returns the labels of the identities that bootstrap issues.
func (p *Plan) labels() []string {
	labels := []string{p.checkerLabel()}
	if !p.NoAgent {
		labels = slices.Compact([]string{checker.HealthLabel, p.checkerLabel()})
	}
	if p.Beside != nil {
		labels = append(labels, p.Beside.Identity.Label)
	}
	return labels
}

// Units returns the packaged units that the node needs, apart from the renewer's.
func (p *Plan) Units() (units []systemd.Unit) {
	if !p.NoAgent {
		units = append(units, systemd.Gate)
	}
	for _, d := range p.Daemons() {
		if d.HasSocket {
			units = append(units, systemd.Unit(d.Unit()+".socket"))
		}
		units = append(units, systemd.Unit(d.Unit()+".service"))
	}
	return units
}

// handsOver reports whether the run leaves an earlier checker's services by a Handover. Towards
// the checkers of the first release, plain bootstrap removes the files and has Nomad restarted.
func (p *Plan) handsOver() bool {
	return !p.Spec.DefinesServices && (p.Up || p.Checker == checker.Consul || p.Checker == checker.HTTP)
}

// ExistingGroup returns the group that may read the health identity now, or "". With no agent, it is the checker's identity.
func (p *Plan) ExistingGroup() string {
	if p.Existing == nil {
		return ""
	}
	label := checker.HealthLabel
	if p.NoAgent {
		label = string(p.Checker)
	}
	identities, err := p.Existing.Select(label)
	if err != nil {
		return ""
	}
	return identities[0].Group
}

func (p *Plan) changesGroup() bool {
	return p.Group != "" && p.ExistingGroup() != "" && p.Group != p.ExistingGroup()
}

// Touches returns every file and directory that Write may change.
func (p *Plan) Touches() []string {
	touched := slices.Concat([]string{p.delegateDir(), p.nodeCAPath(), p.configFile.path, record.Path(p.StateDir)}, paths(p.checkerFiles), p.Previous.Files)
	if p.Previous.StandIn != "" {
		touched = append(touched, p.Previous.StandIn)
	}
	if p.config.CRLDir != "" && (p.Existing == nil || p.Existing.CRLDir == "") { // otherwise a roll-back would un-revoke
		touched = append(touched, p.config.CRLDir)
	}
	identities, _ := p.config.Select(p.labels()...) // planning has added them
	for _, id := range identities {
		touched = append(touched, id.Dir)
	}
	return touched
}

func (p *Plan) checkerFilesUnchanged() bool {
	return slices.Equal(p.Previous.Files, paths(p.checkerFiles)) &&
		!slices.ContainsFunc(p.checkerFiles, func(f plannedFile) bool { return !f.isUpToDate() })
}

func (p *Plan) installDelegate(ctx context.Context, w *writer) error {
	if p.newDelegate == nil {
		return p.removeReplacedDelegate(ctx)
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
		if err := dir.RemovePrevious(); err != nil {
			return err
		}
	}
	what := "the delegate in "
	if p.nodeCAFile != nil {
		what = "the node CA in "
	}
	w.printAction("wrote", "would write", what+p.delegateDir())
	return nil
}

// removeReplacedDelegate removes an earlier delegate's key that a crash, or the first release, has left beside the one in use.
func (p *Plan) removeReplacedDelegate(ctx context.Context) error {
	if p.DryRun || !atomicdir.HasPrevious(p.delegateDir()) {
		return nil
	}
	dir, err := atomicdir.Lock(ctx, p.delegateDir(), 0o700)
	if err != nil {
		return err
	}
	defer dir.Unlock()
	return dir.RemovePrevious()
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
	earlier := slices.Clone(p.Previous.Files)
	if p.Spec.DefinesServices && p.Previous.StandIn != "" { // the new file defines the same services
		earlier, p.Previous.StandIn = append(earlier, p.Previous.StandIn), ""
	}
	p.Previous.Up = p.Previous.Up || p.Up
	stale := slices.DeleteFunc(earlier, func(path string) bool { return slices.Contains(wanted, path) })
	// Record the old and the new files first, so that after a crash Undo still finds all of them.
	if err := w.saveRecord(p.StateDir, p.record(slices.Concat(wanted, stale))); err != nil {
		return err
	}
	for _, f := range slices.Concat([]plannedFile{p.configFile}, p.checkerFiles) {
		if err := w.write(f); err != nil {
			return err
		}
	}
	if p.hadNodeCA() && p.nodeCAFile == nil {
		stale = append(stale, p.nodeCAPath())
	}
	if err := w.remove(stale); err != nil {
		return err
	}
	return w.saveRecord(p.StateDir, p.record(wanted))
}

// record returns this run's record, with the given files listed as bootstrap's.
func (p *Plan) record(files []string) record.Record {
	r := record.Record{Choices: p.Choices, NomadName: strings.ToLower(p.Agent.Name), Files: files, State: p.Previous.State, DelegateFrom: p.Previous.DelegateFrom}
	if p.newDelegate != nil || p.Delegate != "" {
		r.DelegateFrom = p.Delegate
	}
	if p.nodeCAFile != nil {
		r.IdentityCA = p.IdentityCA
	}
	return r
}
