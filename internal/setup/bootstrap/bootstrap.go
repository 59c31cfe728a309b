// Package bootstrap provisions a node from Nomad's own config, in two steps. NewPlan
// works out every change and writes nothing, so bad input leaves the node as it was.
// Plan.Apply then makes the changes. It replaces only files that bootstrap wrote.
package bootstrap

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/look"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// Options are bootstrap's flags. An empty field keeps the value of the previous
// run, or else takes its default.
type Options struct {
	ConfigPath string
	record.Choices

	// At most one of CAKey, Delegate, IssuerConfig and NodeCA is set.
	CAKey, CAKeyPasswordFile string
	Delegate                 string
	IssuerConfig             string
	NodeCA                   bool
	// IdentityCA is a file of CAs that may sign identities besides the agent CA.
	IdentityCA string
	CRLs       []config.CRLSource
	Allow      Allow
	// AgentCA and Region take the place of Nomad's config on a host that has no agent.
	AgentCA, Region string

	Node       string
	StateDir   string
	GateListen string
	Group      string
	// Probe is the path of healthprobe. If it is empty, FindProbe looks for it.
	Probe  string
	DryRun bool
	// CommandLine is how this run was started. The remedy for a problem may repeat it.
	CommandLine []string
	// Systemd reloads Consul in a Handover.
	Systemd systemd.Manager
}

// A Result says what Run or Undo did to the files for Nomad and the checker.
type Result struct {
	// Files are those now in place, whether this run or an earlier one wrote them.
	Files []string
	// Written and Removed are the files that this run wrote and removed.
	Written, Removed []string
	// Units are the packaged units that the node needs, apart from the renewer's.
	Units []systemd.Unit
	// Changed is true if the run changed anything, or in a dry run if it would.
	Changed        bool
	ReloadedConsul bool
	// NeedsReload is an ErrNotReloaded that did not stop the run, or nil.
	NeedsReload error
	// Steps are what a Handover has left to the operator.
	Steps []string
}

// InvolvesNomadDropIn reports whether the file that stops Nomad from registering
// itself in Consul is in place or was just removed.
func (r Result) InvolvesNomadDropIn() bool {
	return slices.ContainsFunc(slices.Concat(r.Files, r.Removed), isDropIn)
}

// A UsageError is a mistake in the options. healthcert exits 2 for it.
type UsageError struct{ error }

// Usagef returns a UsageError.
func Usagef(format string, args ...any) error { return UsageError{fmt.Errorf(format, args...)} }

// Run plans and applies. It prints to out what it changed and what is left to do.
func Run(ctx context.Context, o Options, out io.Writer, log *slog.Logger) (Result, error) {
	unlock, err := o.Lock(ctx)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	p, err := Read(o, log)
	if err == nil {
		p.ChooseDefaults(ctx, o, false)
		err = p.Complete()
	}
	if err == nil {
		err = p.Warn(look.Bootstrap(ctx, p.LookPlan()))
	}
	if err != nil {
		return Result{}, fmt.Errorf("%w\nNothing was written", err)
	}
	return p.Apply(ctx, out)
}
