package renew

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"strings"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
)

// signTimeout bounds one call of the Issuer.
const signTimeout = time.Minute

// A Renewer keeps one identity valid. Set its fields before the first call: Profile, Issuer, CAFile and Dir are
// required. Its methods are safe for concurrent use, and other processes may use the same Dir.
type Renewer struct {
	// Name is the identity's label in messages.
	Name    string
	Profile policy.Profile
	Issuer  issuer.Issuer
	// CAFile holds the agent CA. A certificate must chain to it or to IdentityCAFile.
	CAFile string
	// IdentityCAFile, if set, holds more CAs that may sign the identity. They are not given to checkers to trust.
	IdentityCAFile string
	// DenyFile, if set, lists revoked serials. A revoked identity is replaced, with a new key.
	DenyFile string
	// IsRevoked, if set, reports whether a CA has revoked a serial, as a CRL does. It has the effect of DenyFile.
	IsRevoked func(serial *big.Int, issuer *x509.Certificate) bool
	// Dir is the identity directory.
	Dir string
	// Group, if set, may read the key.
	Group string
	// ReuseKey keeps the key across renewals, for readers that open certificate and key separately.
	ReuseKey bool
	// OnRenew is a program and its arguments, run after each new certificate until it succeeds.
	OnRenew []string
	// OnRenewTimeout defaults to 30 seconds.
	OnRenewTimeout time.Duration
	// Log defaults to no logging.
	Log *slog.Logger

	denyCache revocation.DenyListCache

	mu      sync.Mutex
	unsaved *identitydir.Record // the failure record, kept here while it cannot be written to disk
}

// Issue gets a new certificate now, whether or not one is due, and runs the hook.
func (r *Renewer) Issue(ctx context.Context) error {
	_, err := r.runOnce(ctx, true)
	return err
}

// Once issues a certificate if the identity is missing, due, invalid or outdated,
// and runs a hook that has not yet succeeded. With nothing to do it writes
// nothing. If only the hook failed, issued is true and there is an error.
func (r *Renewer) Once(ctx context.Context) (issued bool, err error) {
	return r.runOnce(ctx, false)
}

func (r *Renewer) runOnce(ctx context.Context, force bool) (bool, error) {
	if err := r.checkFields(); err != nil {
		return false, err
	}
	result := r.pass(ctx, plan{force: force, mayIssue: true, mayRunHook: true})
	err := errors.Join(result.issueErr, result.hookErr)
	r.recordResult(ctx, err)
	if err != nil {
		err = fmt.Errorf("identity %q: %w", r.Name, err)
	}
	return result.issued, err
}

// A plan is what a pass is allowed to do.
type plan struct{ force, mayIssue, mayRunHook bool }

func (p plan) shouldIssue(s snapshot) bool   { return p.mayIssue && (p.force || s.isDue()) }
func (p plan) shouldRunHook(s snapshot) bool { return p.mayRunHook && s.hookPending }

// A passResult is the identity's state after a pass, and what the pass did.
type passResult struct {
	snapshot
	issued            bool
	issueErr, hookErr error
}

// pass inspects the identity once, then issues a certificate and runs the hook as far as they are needed and p allows.
func (r *Renewer) pass(ctx context.Context, p plan) passResult {
	before := r.inspect()
	if !p.shouldIssue(before) && !p.shouldRunHook(before) {
		return passResult{snapshot: before}
	}
	// Another writer holds the lock for one signature and one hook at most.
	lockCtx, cancel := context.WithTimeout(ctx, signTimeout+r.hookTimeout())
	defer cancel()
	w, err := r.dir().Lock(lockCtx)
	if err != nil {
		if p.shouldIssue(before) {
			return passResult{snapshot: before, issueErr: err}
		}
		return passResult{snapshot: before, hookErr: err}
	}
	defer w.Unlock()
	return r.passLocked(ctx, w, p)
}

// passLocked is the part of a pass that holds the directory's lock.
func (r *Renewer) passLocked(ctx context.Context, w *identitydir.Writer, p plan) passResult {
	// Inspect again: another writer may have done the work while we waited for the lock.
	result := passResult{snapshot: r.inspect()}
	if p.shouldIssue(result.snapshot) {
		result.issueErr = r.issue(ctx, w, result.snapshot)
		result.issued = result.issueErr == nil
	}
	if result.issued {
		why := result.renewalReason(p.force)
		result.snapshot = r.inspect()
		if result.problem != nil {
			// Report a failure, so that the loop backs off. Otherwise it would issue again at once.
			result.issueErr = fmt.Errorf("the new identity does not read back: %w", result.problem)
			return result
		}
		r.log().Info("issued", "why", why, "serial", revocation.SerialOf(result.stored.Leaf()),
			"expires", result.verified.NotAfter(), "next_renewal", result.due)
		p.mayRunHook = true // a new certificate ends the hook's backoff
	}
	if p.shouldRunHook(result.snapshot) {
		result.hookErr = r.runHook(ctx, result.snapshot)
		if result.hookErr == nil {
			result.hookErr = w.HookDone()
		}
		result.hookPending = result.hookErr != nil
	}
	return result
}

// checkFields returns an error that names each required field that has no usable value.
func (r *Renewer) checkFields() error {
	var faults []string
	if r.Issuer == nil {
		faults = append(faults, "Issuer is nil")
	}
	faults = append(faults, r.unsetFields()...)
	if len(faults) == 0 {
		return nil
	}
	return fmt.Errorf("renew.Renewer cannot be used: %s", strings.Join(faults, "; "))
}

// unsetFields is checkFields without the Issuer, which Status does not need.
func (r *Renewer) unsetFields() (faults []string) {
	if r.Dir == "" {
		faults = append(faults, "Dir is empty")
	}
	if r.CAFile == "" {
		faults = append(faults, "CAFile is empty")
	}
	if r.Profile.Name == (policy.Name{}) {
		faults = append(faults, "Profile.Name is not set")
	}
	if r.Profile.TTL <= 0 {
		faults = append(faults, fmt.Sprintf("Profile.TTL is %s, and must be positive", r.Profile.TTL))
	}
	if r.OnRenewTimeout < 0 {
		faults = append(faults, "OnRenewTimeout is negative")
	}
	return faults
}

func (r *Renewer) describe() issuer.Description {
	if d, ok := r.Issuer.(issuer.Describer); ok {
		return d.Describe(r.Profile)
	}
	return issuer.Description{Name: "the CA", Fix: "Make the CA sign the confined profile and nothing more"}
}

func (r *Renewer) dir() identitydir.Dir { return identitydir.Dir{Path: r.Dir, Group: r.Group} }

func (r *Renewer) log() *slog.Logger {
	if r.Log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return r.Log.With("identity", r.Name)
}

// now returns the wall-clock time without the monotonic reading, which stops while the machine is suspended.
func now() time.Time { return time.Now().Round(0) }
