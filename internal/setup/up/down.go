package up

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

// DownOptions are the flags of "healthcert down".
type DownOptions struct {
	ConfigPath string
	// StateDir, if set, lets Down go on when the config is broken or gone.
	StateDir string
	// Systemd stops the packaged units if ConfigPath is UnitConfig, the one file that they read.
	Systemd    systemd.Manager
	UnitConfig string
	// Purge also removes the config, the identities and the delegate.
	Purge  bool
	DryRun bool
}

// A DownResult says what Down did. Its JSON is what "healthcert down --json" prints.
type DownResult struct {
	Result
	// Steps are what is left to the operator.
	Steps []string `json:"steps"`
}

// A takedown is one call of Down.
type takedown struct {
	DownOptions
	out    io.Writer
	log    *slog.Logger
	record record.Record
	// attachment has a zero agent if Nomad's config cannot be read.
	attachment attachment
	result     DownResult
}

// Down stops a node's programs and takes its checks out of Consul, in an order that keeps a healthy agent in
// DNS. It asks nothing of Nomad. After bootstrap.ErrNotReloaded the programs must stay, since Consul still needs
// them. After ErrStillAttached with the checker consul they have stopped, and what is left in Consul does no harm.
func Down(ctx context.Context, o DownOptions, out io.Writer, log *slog.Logger) (DownResult, error) {
	d := &takedown{DownOptions: o, out: out, log: log, result: DownResult{Steps: []string{}}}
	err := d.run(ctx)
	d.result.Checker = d.record.Checker
	d.result.conclude(err)
	return d.result, err
}

func (d *takedown) run(ctx context.Context) (err error) {
	if d.ConfigPath, err = filepath.Abs(d.ConfigPath); err != nil {
		return err
	}
	unlock, err := bootstrap.Options{ConfigPath: d.ConfigPath, DryRun: d.DryRun}.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if err := d.read(); err != nil {
		return err
	}
	wasSetUp := len(d.record.Files) > 0
	handover := bootstrap.Handover{StateDir: d.StateDir, Record: &d.record, Agent: d.attachment.agent, Systemd: d.Systemd, DryRun: d.DryRun}
	handed, err := handover.Run(ctx, d.out)
	d.result.Changed, d.result.Steps = handed.Changed, append(d.result.Steps, handed.Steps...)
	if errors.Is(err, bootstrap.ErrNotReloaded) {
		return fmt.Errorf(`%w; run "consul reload", and then this command again`, err)
	} else if err != nil {
		return err
	}
	if err := d.stopAndDetach(ctx); err != nil {
		return err
	}
	d.addSteps(wasSetUp || d.record.Up)
	if err := d.removeFiles(); err != nil {
		return err
	}
	switch {
	case !d.result.Changed:
		fmt.Fprintln(d.out, "Nothing to do: healthcert is not set up here, or is down already.")
	case !d.DryRun:
		fmt.Fprintf(d.out, "\n%s is down.\n", cmp.Or(d.attachment.node, "This node"))
	}
	printEnd(d.out, d.record.StandIn, d.result.Steps)
	return nil
}

// read reads the record, and as much of our config and Nomad's as it can.
func (d *takedown) read() (err error) {
	conf, confErr := config.Load(d.ConfigPath)
	if confErr == nil {
		d.StateDir, d.attachment.node = cmp.Or(d.StateDir, conf.StateDir), conf.Node
	}
	// With a mistyped --config, the default state directory would be another set-up's.
	if d.StateDir == "" && d.ConfigPath == config.DefaultPath {
		d.StateDir = config.DefaultStateDir
	}
	if d.StateDir != "" {
		if d.record, err = record.Read(d.StateDir); err != nil {
			return err
		}
	}
	if _, err := os.Stat(d.ConfigPath); err == nil && confErr != nil && !d.record.Exists() {
		return fmt.Errorf("%w; to go on without the config, give --state-dir", confErr)
	}
	d.attachment.node, d.attachment.tokenFile = cmp.Or(d.attachment.node, d.record.NomadName), d.record.ConsulTokenFile
	if d.record.Checker.UsesConsul() || d.record.StandIn != "" {
		if d.attachment.agent, err = nomadconf.Load(d.record.NomadConfig); err != nil {
			d.log.Warn("cannot read Nomad's config, so the CONSUL_* variables must say where Consul is", "error", err)
		}
	}
	return nil
}

// packaged reports whether the packaged units belong to this config.
func (d *takedown) packaged() bool { return d.Systemd.Installed && d.ConfigPath == d.UnitConfig }

// stopAndDetach stops the heartbeat, takes its checks out of Consul, and then stops the other units.
func (d *takedown) stopAndDetach(ctx context.Context) error {
	wasBeating := d.packaged() && d.Systemd.Running && d.Systemd.IsActive(ctx, systemd.Heartbeat)
	if err := d.disable(ctx, systemd.Heartbeat); err != nil {
		return err
	}
	detachErr := d.detach(ctx, wasBeating)
	if detachErr != nil && wasBeating && d.record.Checker == checker.ConsulTTL {
		// Its checks would run out, and take a healthy agent out of DNS.
		return errors.Join(detachErr, d.Systemd.Enable(context.WithoutCancel(ctx), systemd.Heartbeat))
	}
	return errors.Join(detachErr, d.disable(ctx, systemd.Relay, systemd.Publisher, systemd.PublisherSocket, systemd.RenewTimer, systemd.Renewer, systemd.Gate))
}

func (d *takedown) disable(ctx context.Context, units ...systemd.Unit) error {
	for _, unit := range units {
		// A unit that is between two restarts is not active, but then it is enabled.
		if !d.packaged() || !d.Systemd.IsEnabled(ctx, unit) && (!d.Systemd.Running || !d.Systemd.IsActive(ctx, unit)) {
			continue
		}
		if err := d.do("stopped", "would stop", string(unit), func() error { return d.Systemd.Disable(ctx, unit) }); err != nil {
			return err
		}
	}
	return nil
}

func (d *takedown) detach(ctx context.Context, wasBeating bool) error {
	const what = "our checks from Consul"
	if !d.record.Checker.Attaches() && !wasBeating {
		return nil
	} else if d.DryRun && len(d.record.Files) > 0 {
		bootstrap.PrintAction(d.out, "would remove", what)
	}
	if d.DryRun {
		return nil
	}
	found, err := d.attachment.detach(ctx)
	if err != nil && (found || wasBeating || d.record.Up) { // otherwise this may be an image, where Consul has never run
		return fmt.Errorf("%w; run this again once Consul answers and takes the token", err)
	} else if !found {
		return nil
	}
	d.result.Changed = true
	bootstrap.PrintAction(d.out, "removed", what)
	if wasBeating {
		return nil
	}
	// A heartbeat under another supervisor may still be running. If so, its next beat shows it.
	time.Sleep(heartbeat.DefaultInterval * 3 / 2)
	if again, _ := d.attachment.detach(ctx); again && d.Purge {
		return errors.New("the heartbeat is still running, and attaches its checks again; stop it, and run this again")
	} else if again {
		d.result.Steps = append(d.result.Steps, "The heartbeat is still running, and attaches its checks again. Stop it, and at once run this command again")
	}
	return nil
}

// addSteps tells the operator what Down cannot do itself.
func (d *takedown) addSteps(wasSetUp bool) {
	if !wasSetUp {
		return
	}
	spec, _ := checker.Lookup(d.record.Checker)
	if spec.Kind == checker.HTTP {
		d.log.Warn("the load balancer's check on this node fails once the relay has stopped; remove that check, or the node leaves the pool")
	}
	if d.record.Publishes() {
		d.log.Warn("a Vault or Consul that gets Nomad's keys from this host can no longer fetch them, and logins by workload identity will fail")
	}
	if spec.File != "" {
		d.result.Steps = append(d.result.Steps, "Take what came from "+spec.File+" out of the checker's own config")
	}
	if !d.packaged() || !d.Systemd.Running {
		programs := `"healthcert renew"`
		if len(d.record.NomadConfig) > 0 {
			programs = "healthgate and " + programs
		}
		if d.record.Publishes() && spec.Kind != checker.JWKS {
			programs = `"healthprobe jwks", ` + programs
		}
		if spec.Daemon != nil {
			programs = `"healthprobe ` + spec.Daemon.Command + `", ` + programs
		}
		d.result.Steps = append(d.result.Steps, "Stop these, if they still run: "+programs)
	}
}

// removeFiles removes the checker's files, and under Purge all the rest.
func (d *takedown) removeFiles() error {
	if !d.record.Exists() {
		return nil
	}
	paths := slices.Clone(d.record.Files)
	if d.Purge {
		paths = append(paths, d.purgeable()...)
	}
	for _, path := range paths {
		if !d.DryRun {
			if err := atomicfile.RemoveLeftovers(path, 0); err != nil { // one may hold a token
				return err
			}
		}
		if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err := d.do("removed", "would remove", path, func() error { return os.RemoveAll(path) }); err != nil {
			return err
		}
	}
	if d.result.Changed = d.result.Changed || d.record.Up; d.DryRun {
		return nil
	} else if slices.Contains(paths, record.Path(d.StateDir)) {
		_ = os.Remove(d.StateDir) // fails if something is kept there
		return nil
	}
	d.record.Files, d.record.Up = nil, false
	return bootstrap.SaveRecord(d.StateDir, d.record)
}

// do makes one change and prints it. In a dry run it only prints.
func (d *takedown) do(done, planned, what string, change func() error) error {
	if d.DryRun {
		done = planned
	} else if err := change(); err != nil {
		return err
	}
	d.result.Changed = true
	bootstrap.PrintAction(d.out, done, what)
	return nil
}
