package node

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/render"
)

// A Host is the machine on which a command runs.
type Host struct {
	Systemd Systemd
	// UnitConfig is the config file that the packaged units read. They can run no other.
	UnitConfig string
	// UnitEnvFiles are the EnvironmentFiles of the renewer's units. A later one overrides an earlier one.
	UnitEnvFiles []string
	// Checks are run before and after a change, and by Verify.
	Checks []Check
	// Out gets what a command does, and Log its warnings.
	Out io.Writer
	Log *slog.Logger
}

// A Plan holds a node as it is, the node as it should be, and the changes between the two.
type Plan struct {
	Spec    Spec
	Facts   Facts
	Want    State
	Changes []Change
	// Leftovers are what the changes leave to the operator to remove.
	Leftovers Leftovers
	// DesireErr, under Inspect, says why there is no Want. Under any other goal, Host.Plan returns the error.
	DesireErr error
	// Systemd is the host's, for a check that must ask about another program's unit.
	Systemd Systemd
}

// Plan works out what a request would change. It writes nothing.
func (h Host) Plan(ctx context.Context, r Request) (Plan, error) { return h.plan(ctx, r, h.Observe) }

// PlanOffline is Plan without asking Consul, for a command that only reads files.
func (h Host) PlanOffline(ctx context.Context, r Request) (Plan, error) {
	return h.plan(ctx, r, h.observeMachine)
}

type observer func(context.Context, Spec) (Facts, error)

func (h Host) plan(ctx context.Context, r Request, observe observer) (p Plan, err error) {
	p.Systemd = h.Systemd
	p.Spec, err = h.readSpec(r)
	if err != nil {
		return p, err
	}
	p.Facts, err = observe(ctx, p.Spec)
	if err != nil {
		return p, err
	}
	p.Spec, err = p.Spec.withDefaults(p.Facts)
	if err != nil {
		return p, err
	}
	p.Facts.Issuer = tryNewDelegate(ctx, p.Spec, p.Facts)
	p.Want, err = Desire(p.Spec, p.Facts)
	switch {
	case err == nil:
		p.Changes = Diff(p.Facts.Have, p.Want)
		p.Leftovers = findLeftovers(ctx, p)
	case r.Goal == Inspect:
		p.DesireErr = err
	default:
		return p, cmp.Or(p.Facts.Issuer.Err, err) // a fault in the issuer's block also spoils the config
	}
	return p, nil
}

// Config returns the config that is in force once the command is done.
func (p Plan) Config() *config.Config {
	if p.Spec.Goal == Inspect {
		return p.Spec.Stored.Config
	}
	return p.Want.Config
}

// Input returns what a checker's file is rendered from.
func (p Plan) Input(c Checker) render.Input { return input(p.Spec, p.Facts, p.Config(), c) }

// InputFor is Input for the checker of a kind, and reports whether the node has one.
func (p Plan) InputFor(kind render.Kind) (render.Input, bool) {
	c, has := p.Spec.Checkers.Find(kind)
	return p.Input(c), has
}

// Writes reports whether the plan writes the file at a path.
func (p Plan) Writes(path string) bool { return p.does(Write, path) }

func (p Plan) does(action Action, target string) bool {
	return slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Action == action && c.Target == target })
}

// SetUpAgain returns the command that rewrites this node's files.
func (p Plan) SetUpAgain() string {
	switch {
	case p.Spec.IsUnitConfig && p.Systemd.Running:
		return p.Spec.Command("healthcert", "up")
	case p.Spec.Stored.Up || p.Spec.Retired != "":
		return p.Spec.Command("healthcert", "up", "--no-start") // as there are no units to start
	}
	return p.Spec.Command("healthcert", "bootstrap")
}

// kinds returns the node's checkers, with a retired one first.
func (p Plan) kinds() []render.Kind {
	kinds := without([]render.Kind{p.Spec.Retired}, "")
	for _, c := range p.Spec.Checkers {
		kinds = append(kinds, c.Kind)
	}
	return kinds
}

// NewSources returns the sources of CRLs that the plan adds to the config.
func (p Plan) NewSources() []config.CRLSource { return newSources(p.Facts.Have, p.Want) }

// Issues reports whether the plan may issue an identity.
func (p Plan) Issues() bool {
	return slices.ContainsFunc(p.Changes, func(c Change) bool { return c.Action == Issue })
}
