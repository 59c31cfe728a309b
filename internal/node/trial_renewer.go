package node

import (
	"context"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
)

// issuerTrialTimeout is as long as the renewer waits for a certificate.
const issuerTrialTimeout = time.Minute

// withRenewerTrial adds tryAsRenewer to the changes: after any issuing and fetching, and before any unit is touched.
func withRenewerTrial(changes []Change) []Change {
	at := slices.IndexFunc(changes, func(c Change) bool {
		return slices.Contains([]Action{Stop, Start, Restart, Reload, Attach, Detach}, c.Action)
	})
	if at < 0 {
		at = len(changes)
	}
	return slices.Insert(slices.Clone(changes), at, Change{Action: tryRenewer})
}

// tryAsRenewer asks the servers that the renewer will need, and that this "up" has had no other reason to ask. An
// identity or a CRL from earlier proves nothing, since bootstrap may have got it with the variables of a shell.
func (a *applier) tryAsRenewer(ctx context.Context) error {
	p := a.plan
	startsRenewer := p.does(Start, string(RenewerUnit)) || p.does(Restart, string(RenewerUnit))
	ignored := p.Spec.IgnoredVariables()
	var issuerErr, sourcesErr error
	if startsRenewer || ignored != nil || p.Issues() {
		issuerErr = a.tryIssuer(ctx)
	}
	if startsRenewer || ignored != nil {
		sourcesErr = a.trySources(ctx)
	}
	if issuerErr == nil && sourcesErr == nil {
		return nil
	}
	err := errors.Join(issuerErr, sourcesErr, ignored)
	if startsRenewer || (p.Issues() && issuerErr != nil) {
		return err
	}
	// The renewer had this fault before, perhaps from an outage. That must not block a change that may be urgent.
	for _, problem := range ProblemsOf(err) {
		a.Log.Warn(problem.What + "; " + problem.Fix)
	}
	return nil
}

// trySources fetches the CRLs that the config named before, and stores nothing.
func (a *applier) trySources(ctx context.Context) error {
	c := a.plan.Config()
	var errs []error
	for _, source := range without(c.Revocation.Sources, a.plan.NewSources()...) {
		if !source.IsURL() { // no variable bears on a file
			continue
		}
		if err := crlsync.New(c, a.Log).Try(ctx, source, nil); err != nil {
			errs = append(errs, problemf("correct that, or name another source with --crl",
				"%s gives no usable CRL: %.600s", source, err))
		}
	}
	return errors.Join(errs...)
}

// tryIssuer has a remote issuer sign the first identity, for a key that is never written.
func (a *applier) tryIssuer(ctx context.Context) error {
	c := a.plan.Config()
	if a.hasIssued || c.Issuer.Local != nil || len(c.Identities) == 0 {
		return nil
	}
	ca, err := renewer.NewIssuer(c, a.Log)
	if err != nil {
		return err
	}
	key, err := pemfile.NewKey()
	if err != nil {
		return err
	}
	profile := c.Identities[0].Profile
	names := profile.Template(time.Now())
	der, err := x509.CreateCertificateRequest(rand.Reader,
		&x509.CertificateRequest{Subject: names.Subject, URIs: names.URIs}, key)
	if err != nil {
		return err
	}
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, issuerTrialTimeout)
	defer cancel()
	if _, err := ca.Sign(ctx, request, profile); err != nil {
		return problemf("correct that, and run this again", "the renewer could not renew: %w", err)
	}
	return nil
}
