// Package renew keeps one confined identity valid in its directory: it decides
// when to issue, checks the CA's answer, writes it and runs the reload hook.
// Of the public packages it imports policy and issuer.
package renew

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
)

const signTimeout = time.Minute

// A Renewer keeps one identity. Set its fields before the first call. Its
// methods are safe beside each other and beside other processes on the same Dir.
type Renewer struct {
	// Name is the identity's label in messages.
	Name    string
	Profile policy.Profile
	Issuer  issuer.Issuer
	// CAFile holds the agent CA, to which every certificate must chain.
	CAFile string
	// DenyFile, if set, lists revoked serials. A revoked identity is replaced, on a new key.
	DenyFile string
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

	mu      sync.Mutex
	unsaved *identitydir.Record // the history, while the disk will not take it
}

// Issue gets a new certificate now, whether or not one is due, and runs the hook.
func (r *Renewer) Issue(ctx context.Context) error {
	_, err := r.oneShot(ctx, true)
	return err
}

// Once issues a certificate if the identity is missing, due or no longer right,
// and runs a hook that has not yet succeeded. With nothing to do it writes
// nothing. If only the hook failed, issued is true and there is an error.
func (r *Renewer) Once(ctx context.Context) (issued bool, err error) {
	return r.oneShot(ctx, false)
}

func (r *Renewer) oneShot(ctx context.Context, force bool) (bool, error) {
	result := r.pass(ctx, plan{force: force, mayIssue: true, mayHook: true})
	err := errors.Join(result.issueErr, result.hookErr)
	r.record(ctx, err)
	if err != nil {
		err = fmt.Errorf("identity %q: %w", r.Name, err)
	}
	return result.issued, err
}

// A plan is what a pass is allowed to do.
type plan struct{ force, mayIssue, mayHook bool }

func (p plan) issues(c condition) bool { return p.mayIssue && (p.force || c.isDue()) }
func (p plan) hooks(c condition) bool  { return p.mayHook && c.hookPending }

type passResult struct {
	condition
	issued            bool
	issueErr, hookErr error
}

func (r *Renewer) pass(ctx context.Context, p plan) (result passResult) {
	result.condition = r.inspect()
	if !p.issues(result.condition) && !p.hooks(result.condition) {
		return result
	}
	// Another writer holds the lock for one signature and one hook at most.
	lockCtx, cancel := context.WithTimeout(ctx, signTimeout+r.hookTimeout())
	defer cancel()
	w, err := r.dir().Lock(lockCtx)
	if err != nil {
		if p.issues(result.condition) {
			result.issueErr = err
		} else {
			result.hookErr = err
		}
		return result
	}
	defer w.Unlock()

	// That writer may have done the work meanwhile.
	if result.condition = r.inspect(); p.issues(result.condition) {
		if result.issueErr = r.issue(ctx, w, result.condition); result.issueErr == nil {
			why := result.why(p.force)
			result.issued, result.condition = true, r.inspect()
			if result.problem != nil {
				// As a failure it backs off, where a success would be due again at once.
				result.issueErr = fmt.Errorf("the new identity does not read back: %w", result.problem)
				return result
			}
			r.log().Info("issued", "why", why, "serial", denylist.SerialOf(result.stored.Leaf()), "expires", result.verified.NotAfter(), "next_renewal", result.due)
			p.mayHook = true
		}
	}
	if p.hooks(result.condition) {
		if result.hookErr = r.runHook(ctx, result.condition); result.hookErr == nil {
			result.hookErr = w.HookDone()
		}
		result.hookPending = result.hookErr != nil
	}
	return result
}

func (r *Renewer) issue(ctx context.Context, w *identitydir.Writer, c condition) error {
	if c.rootsErr != nil {
		return c.rootsErr
	}
	key, err := r.key(c)
	if err != nil {
		return err
	}
	csr, err := request(r.Profile, key)
	if err != nil {
		return err
	}
	// Described before signing, a CA that changes in between is noticed next time.
	ca := r.describe()
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	chain, err := r.Issuer.Sign(ctx, csr, r.Profile)
	if err != nil {
		return err
	}
	received := now()
	v, err := r.Profile.Check(chain, key.Public(), c.roots.Pool(), received)
	if err == nil {
		err = c.denied.Check(v.Chain)
	}
	if err != nil {
		return r.refusal(ca, err)
	}
	return w.Write(identitydir.Identity{
		Pair:        pemfile.Pair{Chain: v.Chain[:max(len(v.Chain)-1, 1)], Key: key},
		Roots:       c.roots.Certs,
		Received:    received,
		IssuerID:    ca.ID,
		Earlier:     slices.DeleteFunc(c.stored.Live(received), c.denied.Has),
		HookPending: len(r.OnRenew) > 0,
	})
}

func (r *Renewer) refusal(ca issuer.Description, cause error) error {
	fix := ca.Fix
	switch {
	case errors.Is(cause, policy.ErrUntrusted):
		fix = fmt.Sprintf("The issuer's CA must be in %s or be signed by one that is. %s", r.CAFile, fix)
	case errors.Is(cause, policy.ErrValidity):
		fix = "Compare this node's clock with the CA's, and check that the CA has not expired"
	}
	return fmt.Errorf("refused the answer of %s: %w; nothing was written. %s", ca.Name, cause, fix)
}

// key never carries a key over that may have been revoked: one with a denied
// certificate, or one so long expired that its entry may have left the list.
func (r *Renewer) key(c condition) (crypto.Signer, error) {
	if r.ReuseKey && c.stored.Key != nil && c.at.Before(c.stored.Leaf().NotAfter) &&
		c.denyErr == nil && c.denied.Check(c.stored.Chain) == nil && !slices.ContainsFunc(c.stored.Earlier, c.denied.Has) {
		return c.stored.Key, nil
	}
	return pemfile.NewKey()
}

func request(p policy.Profile, key crypto.Signer) (*x509.CertificateRequest, error) {
	der, err := x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: policy.CommonName},
		URIs:    []*url.URL{p.Name.URL()},
	}, key)
	if err != nil {
		return nil, fmt.Errorf("making the signing request: %w", err)
	}
	return x509.ParseCertificateRequest(der)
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

// now drops the monotonic reading, which stands still while the machine sleeps.
func now() time.Time { return time.Now().Round(0) }
