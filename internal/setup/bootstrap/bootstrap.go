// Package bootstrap provisions a node from Nomad's own config, in two steps. NewPlan
// works out every change and writes nothing, so bad input leaves the node as it was.
// Plan.Apply then makes the changes. It replaces only files that bootstrap wrote.
package bootstrap

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/setup/record"
)

// IdentityLabel is the label of the health identity in the config that bootstrap writes.
const IdentityLabel = "consul"

// Options are bootstrap's flags. An empty field keeps the value of the previous
// run, or else takes its default.
type Options struct {
	ConfigPath string
	record.Choices

	// At most one of CAKey, Delegate and IssuerConfig is set.
	CAKey, CAKeyPasswordFile string
	Delegate                 string
	IssuerConfig             string

	Node       string
	StateDir   string
	GateListen string
	Group      string
	// Probe is the path of healthprobe. If it is empty, FindProbe looks for it.
	Probe  string
	DryRun bool
}

// A Result says what Run or Undo did to the files for Nomad and the checker.
type Result struct {
	// Files are those now in place, whether this run or an earlier one wrote them.
	Files []string
	// Removed are those that this run removed.
	Removed []string
}

// InvolvesNomadDropIn reports whether the file that stops Nomad from registering
// itself in Consul is in place or was just removed.
func (r Result) InvolvesNomadDropIn() bool {
	return slices.ContainsFunc(slices.Concat(r.Files, r.Removed), func(path string) bool { return filepath.Base(path) == dropInName })
}

// A UsageError is a mistake in the options. healthcert exits 2 for it.
type UsageError struct{ error }

// Run plans and applies. It prints to out what it changed and what is left to do.
func Run(ctx context.Context, o Options, out io.Writer, log *slog.Logger) (Result, error) {
	unlock, err := o.Lock(ctx)
	if err != nil {
		return Result{}, err
	}
	defer unlock()
	p, err := NewPlan(o, log)
	if err != nil {
		return Result{}, fmt.Errorf("%w\nNothing was written", err)
	}
	return p.Apply(ctx, out)
}
