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
	"net/url"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
)

// issue has the CA sign a certificate, checks the answer, and writes the identity.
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
	isRevoked := func(e revocation.Entry) bool { return r.isRevoked(s, e) }
	earlier, forgottenUntil := s.stored.History(received, r.Profile.TTL, isRevoked)
	return w.Write(identitydir.Identity{
		Pair:           pemfile.Pair{Chain: chainToPresent(v), Key: key},
		Roots:          s.roots.Certs,
		Anchor:         v.Chain[len(v.Chain)-1].Raw,
		Received:       received,
		IssuerID:       ca.ID,
		Earlier:        earlier,
		ForgottenUntil: forgottenUntil,
		HookPending:    len(r.OnRenew) > 0,
	})
}

// chainToPresent leaves out the trusted CA, which a verifier has already.
// A sealed CA stays, because policy.Verify needs it in the chain.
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
		files := r.CAFile
		if r.IdentityCAFile != "" {
			files += " or " + r.IdentityCAFile
		}
		fix = fmt.Sprintf("The issuer's CA must be in %s or be signed by one that is. %s", files, fix)
	case errors.Is(cause, policy.ErrValidity):
		fix = "Compare this node's clock with the CA's, and check that the CA has not expired"
	}
	return fmt.Errorf("refused the answer of %s: %w; nothing was written. %s", ca.Name, cause, fix)
}

// chooseKey returns the stored key if ReuseKey is set, and otherwise a new one.
// It never reuses a key that may be stolen.
func (r *Renewer) chooseKey(s snapshot, ca issuer.Description) (crypto.Signer, error) {
	if !r.ReuseKey || s.stored.Key == nil {
		return pemfile.NewKey()
	}
	isRevoked := r.chainIsRevoked(s) || r.earlierIsRevoked(s)
	// An expired certificate may have been revoked unseen, since the deny list drops its entry.
	isExpired := !s.at.Before(s.stored.Leaf().NotAfter)
	mayBeRevoked := isExpired || s.denyErr != nil || s.stored.Unlisted != nil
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
