// Package renew keeps one confined identity valid in its directory: it decides
// when to issue, checks the CA's answer, writes it and runs the reload hook.
// Of the public packages it imports policy and issuer.
package renew

import (
	"cmp"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"log/slog"
	"math/big"
	"net/url"
	"strings"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
)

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

	denyParser revocation.DenyListCache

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

type passResult struct {
	snapshot
	issued            bool
	issueErr, hookErr error
}

// pass inspects the identity once, then issues a certificate and runs the hook as far as they are needed and p allows.
func (r *Renewer) pass(ctx context.Context, p plan) (result passResult) {
	result.snapshot = r.inspect()
	if !p.shouldIssue(result.snapshot) && !p.shouldRunHook(result.snapshot) {
		return result
	}
	// Another writer holds the lock for one signature and one hook at most.
	lockCtx, cancel := context.WithTimeout(ctx, signTimeout+r.hookTimeout())
	defer cancel()
	w, err := r.dir().Lock(lockCtx)
	if err != nil {
		if p.shouldIssue(result.snapshot) {
			result.issueErr = err
		} else {
			result.hookErr = err
		}
		return result
	}
	defer w.Unlock()

	// Inspect again: another writer may have done the work while we waited for the lock.
	if result.snapshot = r.inspect(); p.shouldIssue(result.snapshot) {
		if result.issueErr = r.issue(ctx, w, result.snapshot); result.issueErr == nil {
			why := result.renewalReason(p.force)
			result.issued, result.snapshot = true, r.inspect()
			if result.problem != nil {
				// Report a failure, so that the loop backs off. Otherwise it would issue again at once.
				result.issueErr = fmt.Errorf("the new identity does not read back: %w", result.problem)
				return result
			}
			r.log().Info("issued", "why", why, "serial", revocation.SerialOf(result.stored.Leaf()), "expires", result.verified.NotAfter(), "next_renewal", result.due)
			p.mayRunHook = true
		}
	}
	if p.shouldRunHook(result.snapshot) {
		if result.hookErr = r.runHook(ctx, result.snapshot); result.hookErr == nil {
			result.hookErr = w.HookDone()
		}
		result.hookPending = result.hookErr != nil
	}
	return result
}

func (r *Renewer) issue(ctx context.Context, w *identitydir.Writer, s snapshot) error {
	if err := cmp.Or(s.rootsErr, s.identityCAsErr); err != nil {
		return err
	}
	// Get the CA's ID before signing, so that if the CA changes meanwhile, the next pass notices.
	ca := r.describe()
	key, err := r.chooseKey(s, ca)
	if err != nil {
		return err
	}
	csr, err := newSigningRequest(r.Profile, key)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, signTimeout)
	defer cancel()
	chain, err := r.Issuer.Sign(ctx, csr, r.Profile)
	if err != nil {
		return err
	}
	received := now()
	v, err := r.Profile.Check(chain, key.Public(), pemfile.Pool(s.anchors()...), received)
	if err == nil {
		err = r.checkNotRevoked(s, v.Chain)
	}
	if err != nil {
		return r.explainRefusal(ca, err)
	}
	earlier, forgottenUntil := s.stored.History(received, r.Profile.TTL, func(e revocation.Entry) bool { return r.isRevoked(s, e) })
	return w.Write(identitydir.Identity{
		Pair:           pemfile.Pair{Chain: chainToPresent(v), Key: key},
		Roots:          s.roots.Certs,
		Received:       received,
		IssuerID:       ca.ID,
		Earlier:        earlier,
		ForgottenUntil: forgottenUntil,
		HookPending:    len(r.OnRenew) > 0,
	})
}

// chainToPresent leaves out the trusted CA, which a verifier has already. policy.Verify needs to be shown a sealed one.
func chainToPresent(v policy.Verified) []*x509.Certificate {
	top := len(v.Chain) - 1
	if top == 0 || policy.IsSealed(v.Chain[top]) {
		return v.Chain
	}
	return v.Chain[:top]
}

func (r *Renewer) explainRefusal(ca issuer.Description, cause error) error {
	fix := ca.Fix
	switch {
	case errors.Is(cause, policy.ErrUntrusted):
		fix = fmt.Sprintf("The issuer's CA must be in %s or be signed by one that is. %s", strings.TrimSuffix(r.CAFile+" or "+r.IdentityCAFile, " or "), fix)
	case errors.Is(cause, policy.ErrValidity):
		fix = "Compare this node's clock with the CA's, and check that the CA has not expired"
	}
	return fmt.Errorf("refused the answer of %s: %w; nothing was written. %s", ca.Name, cause, fix)
}

// chooseKey returns the stored key if ReuseKey is set, and otherwise a new one. It never reuses a key that may be stolen.
func (r *Renewer) chooseKey(s snapshot, ca issuer.Description) (crypto.Signer, error) {
	if !r.ReuseKey || s.stored.Key == nil {
		return pemfile.NewKey()
	}
	isRevoked := r.chainIsRevoked(s) || r.earlierIsRevoked(s)
	// The deny list drops the entry of an expired certificate.
	mayBeRevoked := s.denyErr != nil || s.stored.Unlisted != nil || !s.at.Before(s.stored.Leaf().NotAfter)
	// A stolen delegate is replaced before it is revoked, and its thief has this key too.
	hasNewIssuer := ca.ID != "" && ca.ID != s.stored.IssuerID
	if isRevoked || mayBeRevoked || hasNewIssuer {
		return pemfile.NewKey()
	}
	return s.stored.Key, nil
}

func newSigningRequest(p policy.Profile, key crypto.Signer) (*x509.CertificateRequest, error) {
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

// now returns the wall-clock time without the monotonic reading, which stops while the machine is suspended.
func now() time.Time { return time.Now().Round(0) }
