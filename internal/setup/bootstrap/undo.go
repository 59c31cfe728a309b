package bootstrap

import (
	"cmp"
	"fmt"
	"io"
	"os"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
)

// Undo removes the files that Run added for Nomad and the checker. The config,
// the delegate and the identity stay. On a node that was never bootstrapped it
// does nothing, so that removing a package can always call it.
func Undo(o Options, out io.Writer) (Result, error) {
	// Only the default config may be missing. With a mistyped --config, using the
	// default state directory would undo the wrong set-up.
	if _, err := os.Stat(o.ConfigPath); o.StateDir == "" && (err == nil || o.ConfigPath != config.DefaultPath) {
		c, err := config.Load(o.ConfigPath)
		if err != nil {
			return Result{}, fmt.Errorf("%w\nTo undo without reading the config, give --state-dir", err)
		}
		o.StateDir = c.StateDir
	}
	stateDir := cmp.Or(o.StateDir, config.DefaultStateDir)
	rec, err := record.Read(stateDir)
	if err != nil {
		return Result{}, err
	}
	if len(rec.Files) == 0 {
		fmt.Fprintf(out, "Nothing to undo: %s records no file added by bootstrap.\n", stateDir)
		return Result{}, nil
	}
	w := &writer{out: out, dryRun: o.DryRun}
	if err := w.remove(rec.Files); err != nil {
		return w.result, err
	}
	steps := leavingSteps(rec.Checker, false)
	if rec.Checker != checker.JWKS && rec.Publishes() {
		steps = append(steps, leavingSteps(checker.JWKS, false)...)
	}
	rec.Files, rec.Up = nil, false
	if err := w.saveRecord(stateDir, rec); err != nil {
		return w.result, err
	}
	PrintSteps(out, "Remaining steps:", append(steps, "Stop the gate and the renewer"))
	return w.result, nil
}
