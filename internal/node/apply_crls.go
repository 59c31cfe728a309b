package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
)

// migrateCRLs moves the CRLs that an earlier release has stored into today's store.
// It runs before a set-up, since a gate that started without its store would refuse every other host.
func (a *applier) migrateCRLs(ctx context.Context) error {
	if !a.plan.Spec.Goal.SetsUp() {
		return nil
	}
	mirror := crlsync.New(a.plan.Want.Config, a.Log)
	err := mirror.Migrate(ctx)
	gateCanUseStore := mirror.Store().CheckMigrated() == nil
	if gateCanUseStore { // the checks report any old copy that could not be migrated
		return nil
	}
	return err
}

// droppedSources notes each source of CRLs that the node loses, since --crl replaces the whole list.
func (p Plan) droppedSources() (notes []Finding) {
	before, after := p.Spec.Stored.Config, p.Want.Config
	if before == nil || after == nil {
		return nil
	}
	for _, source := range without(before.Revocation.Sources, after.Revocation.Sources...) {
		notes = append(notes, Finding{
			Result: Note, What: "the node will no longer read the CRL at " + string(source),
			Fix: "to keep it, add " + render.Shell("--crl", string(source)),
		})
	}
	return notes
}

// fetch stores the entries of the new sources. Up refuses a source that gives none. Bootstrap
// and first boot need nothing to be running, so they only warn, and the renewer tries again.
func (a *applier) fetch(ctx context.Context, c Change) error {
	isUp := a.plan.Spec.Goal == Up
	if !isUp && a.plan.Issues() {
		return nil // issuing has already fetched the sources, and logged any fault
	}
	mirror := crlsync.New(c.Config, a.Log)
	var refusals []error
	for _, status := range mirror.FetchAll(ctx) {
		if !slices.Contains(c.Sources, status.Source) {
			continue
		}
		switch {
		case status.Fault == "":
			printAction(a.Out, "fetched", fmt.Sprintf("%s from %s", status.Edition, status.Source))
		case isUp:
			refusals = append(refusals, problemf(status.Fix, "%s is of no use, as %s", status.Source, status.Fault))
		default:
			a.Log.Warn(status.Warning())
		}
	}
	if len(refusals) > 0 {
		refusals = append(refusals, a.plan.Spec.IgnoredVariables())
	}
	return errors.Join(refusals...)
}
