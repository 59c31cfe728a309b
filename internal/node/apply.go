package node

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/renew"
)

// ErrStillAttached means that Consul is silent, or does not let the token remove the heartbeat's checks.
var ErrStillAttached = errors.New("our checks are still in Consul")

// An applier makes the changes of one Plan.
type applier struct {
	Host
	plan Plan
	// changed is true once anything has changed.
	changed bool
	// hasIssued is true once the issuer has signed an identity.
	hasIssued bool
	// steps are what the changes have left to the operator.
	steps            []string
	stoppedHeartbeat bool
	wroteStandIn     bool

	// deadline is when --wait ends. It is zero until the first unit is changed.
	deadline time.Time

	// undo holds the changes that undo those made so far, the latest first.
	undo []Change
	// resume starts or reloads the units that were running. It runs after undo, which restores their files.
	resume []Change
}

// Apply makes the changes in order, and prints each. It stops at the first error, except that a purge goes on if
// Consul keeps our checks. It returns the changes that undo what it has done or begun. The undo never brings back
// what was erased, and never touches a revocation, an unwrapped secret ID or the stand-in.
func (a *applier) Apply(ctx context.Context, changes []Change) (undo []Change, err error) {
	a.undo, a.resume = nil, nil
	var stillAttached error
	for _, c := range changes {
		if stillAttached != nil && c.Action == SaveRecord { // the next purge needs the record to try again
			break
		}
		err = context.Cause(ctx)
		if err == nil {
			err = a.apply(ctx, c)
		}
		if a.plan.Spec.Goal == Purge && errors.Is(err, ErrStillAttached) { // the keys must go whatever Consul does
			stillAttached = err
			err = nil
		}
		if err != nil {
			break
		}
	}
	// If the record was written first, it is restored last, after the units have resumed.
	resumeAt := len(a.undo)
	if resumeAt > 0 && changes[0].Action == SaveRecord {
		resumeAt--
	}
	return slices.Insert(a.undo, resumeAt, a.resume...), cmp.Or(err, stillAttached)
}

// Undo tries every change of an undo, even if an earlier change has failed.
func (a *applier) Undo(ctx context.Context, undo []Change) error {
	quiet := &applier{Host: a.Host, plan: a.plan}
	quiet.Out = io.Discard
	quiet.deadline = time.Now().Add(rollBackTimeout)
	var errs []error
	for _, c := range undo {
		errs = append(errs, quiet.apply(ctx, c))
	}
	return errors.Join(errs...)
}

func (a *applier) apply(ctx context.Context, c Change) (err error) {
	if err := a.prepareUndo(c); err != nil {
		return err
	}
	switch c.Action {
	case Issue:
		return a.issue(ctx, c)
	case Fetch:
		return a.fetch(ctx, c)
	case tryRenewer:
		return a.tryAsRenewer(ctx)
	case Attach:
		return nil
	case SaveRecord:
		err = saveRecord(c)
	case Write:
		err = writeFile(c.Target, c.Text)
	case Remove:
		err = removeFile(c.Target)
	case InstallSigner:
		err = installSigner(ctx, c)
	case Erase:
		err = a.erase(c.Target)
	case Start, Stop, Restart, Reload:
		err = a.changeUnit(ctx, c)
	case Detach:
		err = a.detach(ctx, c.Target)
	case RetireChecker:
		err = a.retire(ctx, c.Target)
	case RemoveStandIn:
		err = a.removeStandIn(ctx, c.Target)
	case restore:
		err = c.saved.restore(ctx)
	}
	if err == nil {
		a.changed = true
		c.print(a.Out, false)
	}
	return err
}

// prepareUndo records how to undo a change. It runs before the change, which may fail halfway.
func (a *applier) prepareUndo(c Change) error {
	push := func(undo Change) { a.undo = slices.Insert(a.undo, 0, undo) }
	save := func(take func(string) (*snapshot, error), path string) error {
		saved, err := take(path)
		if err == nil {
			push(Change{Action: restore, Target: path, saved: saved})
		}
		return err
	}
	switch c.Action {
	case SaveRecord, Write, Remove:
		// Down and Purge are never undone, and must get past a file that cannot be read.
		if !a.plan.Spec.Goal.takesDown() {
			return save(snapshotFile, c.Target)
		}
	case InstallSigner, Issue:
		return save(snapshotDir, c.Target)
	case Attach:
		push(Change{Action: Detach, Target: c.Target})
	case Start:
		if Unit(c.Target) == RenewerUnit && !c.From.Active {
			if err := save(snapshotFile, filepath.Join(a.plan.Spec.StateDir, renewer.StateFile)); err != nil {
				return err
			}
		}
		push(Change{Action: Stop, Target: c.Target, From: c.To, To: c.From})
	case Stop:
		a.resume = slices.Insert(a.resume, 0, Change{Action: Start, Target: c.Target, From: c.To, To: c.From})
	case Restart, Reload:
		a.resume = append(a.resume, c)
	}
	return nil
}

// saveRecord writes the record. If the change has no text, it removes the record, and the state directory if empty.
func saveRecord(c Change) error {
	if c.Text != nil {
		return writeFile(c.Target, c.Text)
	}
	err := removeFile(c.Target)
	_ = os.Remove(filepath.Dir(c.Target)) // fails if something is kept there
	return err
}

// writeFile replaces a file. It follows a link that root owns, since the operator may keep the file elsewhere.
func writeFile(path string, text []byte) error {
	if err := atomicfile.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return atomicfile.WriteThrough(path, text)
}

func removeFile(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// removeHalfWritten removes the temporary files that a crash has left beside the node's files.
func (p Plan) removeHalfWritten() (err error) {
	have := p.Facts.Have
	paths := []string{p.Spec.ConfigPath, recordPath(p.Spec.StateDir), p.Spec.nodeCAPath()}
	for _, path := range slices.Concat(paths, have.Record.Files, p.Want.Record.Files) {
		err = errors.Join(err, atomicfile.RemoveLeftovers(path, 0))
	}
	return err
}

func installSigner(ctx context.Context, c Change) error {
	files, err := delegate.Files(c.Signer)
	if err != nil {
		return err
	}
	dir, err := atomicdir.Lock(ctx, c.Target, 0o700)
	if err != nil {
		return err
	}
	defer dir.Unlock()
	if err := dir.Replace(files); err != nil {
		return err
	}
	return dir.RemovePrevious()
}

// erase removes our files from a directory. The directory itself goes too if it is ours alone.
func (a *applier) erase(path string) error {
	if atomicdir.InUse(path) {
		if err := atomicdir.Clear(path); err != nil {
			return err
		}
	}
	if !a.plan.Spec.ownsDir(path) {
		return nil
	}
	return os.RemoveAll(path)
}

// issue brings one identity up to date. The renewer's own code decides whether that needs a new certificate.
func (a *applier) issue(ctx context.Context, c Change) error {
	conf := *c.Config
	conf.Identities = slices.Clone(conf.Identities)
	if _, err := atomicdir.Resolve(c.Target); err != nil {
		// No checker holds an earlier certificate, so no hook is needed. The checker may not even be installed yet.
		for i := range conf.Identities {
			conf.Identities[i].OnRenew = nil
		}
	}
	identities, err := renewer.New(&conf, a.Log, c.Label)
	if err != nil {
		return err
	}
	run := identities.Once
	if c.Force {
		run = identities.Issue
	}
	outcomes, err := run(ctx)
	outcome := outcomes[0]
	if outcome.Changed {
		a.changed = true
		a.hasIssued = true
		c.print(a.Out, false)
	}
	// If only the hook has failed, the identity is good, and the renewer will run the hook again.
	if err != nil && outcome.Changed && outcome.State == renew.Valid {
		a.Log.Warn(err.Error())
		return nil
	}
	if err != nil && conf.Issuer.Local == nil {
		return errors.Join(err, a.plan.Spec.IgnoredVariables())
	}
	return err
}

func (a *applier) changeUnit(ctx context.Context, c Change) (err error) {
	unit, systemd := Unit(c.Target), a.Systemd
	switch a.plan.Spec.Goal {
	case FirstBoot: // the units are ordered after first boot, so waiting for them would never end
		systemd = systemd.NoBlock()
	case Up:
		var cancel context.CancelFunc
		ctx, cancel = a.withinWait(ctx)
		defer cancel()
	}
	switch c.Action {
	case Restart:
		err = systemd.Restart(ctx, unit)
	case Reload:
		err = systemd.Reload(ctx, unit)
	default:
		err = systemd.Set(ctx, unit, c.To)
		if unit == HeartbeatUnit && c.From.Active && !c.To.Active {
			a.stoppedHeartbeat = true
		}
	}
	if err != nil {
		cause := cmp.Or(context.Cause(ctx), err)
		return problemf("journalctl -u "+c.Target, "%s did not %s: %s", unit, c.Action, ProblemsOf(cause)[0].What)
	}
	return nil
}

// detach takes a node's checks out of Consul. It tries every token, since any of them
// may be too weak, and then judges the result by what Consul shows.
func (a *applier) detach(ctx context.Context, name string) error {
	access := a.plan.Facts.Consul.ConsulAccess
	var errs []error
	for _, way := range access.Ways {
		errs = append(errs, way.Use(func(client *consul.Client) error { return heartbeat.Detach(ctx, client, name) }))
	}
	anySucceeded := slices.Contains(errs, nil)
	if anySucceeded && !a.stoppedHeartbeat {
		// A heartbeat under another supervisor may still be running. If so, its next beat attaches the checks again.
		const longerThanOneBeat = heartbeat.DefaultInterval * 3 / 2
		time.Sleep(longerThanOneBeat)
	}
	const stopIt = "Stop it, and at once run this command again"
	now := access.read(ctx)
	failure := errors.Join(errs...)
	switch {
	case now.IsBlind:
		return problemf("run this again with a token in CONSUL_HTTP_TOKEN that may write them",
			"%w, perhaps: Consul hides them from the token", ErrStillAttached)
	case now.Err == nil && len(consul.ChecksOf(name, now.Local)) == 0:
		return nil
	case now.Err != nil || failure != nil:
		return problemf("run this again once Consul answers, with a token that it takes in CONSUL_HTTP_TOKEN",
			"%w: %w", ErrStillAttached, cmp.Or(now.Err, failure))
	case a.plan.Spec.Goal == Down && a.plan.Spec.stopsAll():
		a.steps = append(a.steps, "The heartbeat is still running, and attaches its checks again. "+stopIt)
		return nil
	}
	return problemf(stopIt, "the heartbeat is still running, and attaches our checks again")
}
