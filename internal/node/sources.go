package node

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
)

// NewSources returns the sources of CRLs that the plan adds to the config.
func (p Plan) NewSources() []config.CRLSource { return newSources(p.Facts.Have, p.Want) }

func newSources(have, want State) []config.CRLSource {
	if want.Config == nil {
		return nil
	} else if have.Config == nil {
		return want.Config.Revocation.Sources
	}
	return without(want.Config.Revocation.Sources, have.Config.Revocation.Sources...)
}

// Issues reports whether the plan may issue an identity.
func (p Plan) Issues() bool {
	return slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Action == Issue })
}

// migrateCRLs comes before a set-up, since a gate that started without its store would refuse every other host.
func (a *applier) migrateCRLs(ctx context.Context) error {
	if !a.plan.Spec.Goal.SetsUp() {
		return nil
	}
	mirror := crlsync.New(a.plan.Want.Config, a.Log)
	if err := mirror.Migrate(ctx); mirror.Store().CheckMigrated() != nil {
		return err
	}
	return nil // the gate works, and the checks report any copy that is left
}

// fetch stores the entries of the new sources. Up refuses a source that gives none. Bootstrap
// and first boot need nothing to be running, so they only warn, and the renewer tries again.
func (a *applier) fetch(ctx context.Context, c Change) error {
	isUp := a.plan.Spec.Goal == Up
	if !isUp && a.plan.Issues() {
		return nil // issuing has fetched them, and has warned
	}
	mirror := crlsync.New(c.Config, a.Log)
	var refusals []error
	for _, status := range mirror.FetchAll(ctx) {
		switch {
		case !slices.Contains(c.Sources, status.Source):
		case status.Fault == "":
			printAction(a.Out, "fetched", fmt.Sprintf("%s from %s", status.Edition, status.Source))
		case isUp:
			refusals = append(refusals, problemf(status.Fix, "%s is of no use, as %s", status.Source, status.Fault))
		default:
			a.Log.Warn(status.Warning())
		}
	}
	return errors.Join(refusals...)
}
