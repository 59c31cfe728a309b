package renew

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

// caWarningPeriod is how long before a CA's expiry the warnings start. If twice
// the identity's TTL is longer, that is used instead.
const caWarningPeriod = 30 * 24 * time.Hour

// ttlTolerance is how much longer than the TTL a certificate may last before the TTL counts as shortened.
const ttlTolerance = 10 * time.Minute

// A snapshot is the state of the identity, the CA file and the deny list at one moment.
type snapshot struct {
	at       time.Time
	roots    pemfile.Roots
	rootsErr error
	// identityCAs is the content of IdentityCAFile.
	identityCAs    pemfile.Roots
	identityCAsErr error
	denied         revocation.DenyList
	denyErr        error

	stored      identitydir.Identity
	verified    policy.Verified // set unless there is a problem
	hookPending bool
	// closedDir is a directory on the way to the identity that Group cannot enter, or "" if there is none.
	closedDir string
	// problem says why the identity cannot be used.
	problem error
	// outdated says why a usable identity must be replaced before its scheduled renewal.
	outdated string
	// due is when to renew. It equals at if there is a problem, or if the identity is outdated.
	due time.Time
}

// inspect reads the files, and decides whether the identity can be used and when it is due.
func (r *Renewer) inspect() (s snapshot) {
	s.roots, s.rootsErr = pemfile.ReadRoots(r.CAFile)
	if r.IdentityCAFile != "" {
		s.identityCAs, s.identityCAsErr = pemfile.ReadRoots(r.IdentityCAFile)
		if errors.Is(s.identityCAsErr, pemfile.ErrNoCertificate) { // its last CA was removed
			s.identityCAsErr = nil
		}
	}
	if r.DenyFile != "" {
		// A broken deny list must not stop renewals. It becomes a warning.
		s.denied, s.denyErr = r.denyCache.Read(r.DenyFile)
	}
	s.stored, s.problem = r.dir().Read()
	s.closedDir = r.dir().ClosedToGroup()
	// Take the time after the read, or a certificate that another writer has just stored could seem not yet valid.
	s.at = now()
	s.due = s.at
	s.hookPending = s.stored.HookPending && len(r.OnRenew) > 0
	if s.problem == nil {
		s.verified, s.problem = r.verify(s)
	}
	if s.problem != nil {
		return s
	}
	s.outdated = r.whyOutdated(s)
	if s.outdated == "" {
		s.due = dueAt(s.stored.Received, s.verified.NotAfter(), s.stored.Leaf().Raw)
	}
	return s
}

// whyOutdated says why a usable identity must be replaced now, or returns "" if it need not be.
func (r *Renewer) whyOutdated(s snapshot) string {
	issuerID := r.describe().ID
	switch {
	case s.rootsErr != nil:
		return "the CA file cannot be read"
	case !pemfile.SameCertificates(s.roots.Certs, s.stored.Roots):
		return "the CA file changed"
	case r.ReuseKey && r.earlierIsRevoked(s):
		return "an earlier certificate on this key is revoked"
	case issuerID != "" && issuerID != s.stored.IssuerID:
		return "the issuer changed"
	case s.stored.Leaf().NotAfter.After(s.stored.Received.Add(r.Profile.TTL + ttlTolerance)):
		return "ttl was shortened"
	}
	return ""
}

// anchors returns the CAs to which the identity may chain.
func (s snapshot) anchors() []*x509.Certificate {
	roots := s.roots.Certs
	if s.rootsErr != nil {
		roots = s.stored.Roots // the gate also keeps using its last good roots
	}
	return slices.Concat(roots, s.identityCAs.Certs)
}

func (r *Renewer) verify(s snapshot) (policy.Verified, error) {
	v, err := policy.Verify(s.stored.Chain, pemfile.Pool(s.anchors()...), s.at)
	if err != nil {
		return policy.Verified{}, cmp.Or(s.identityCAsErr, err)
	}
	if v.Name != r.Profile.Name {
		return policy.Verified{}, fmt.Errorf("the certificate names %s, not %s", v.Name, r.Profile.Name)
	}
	if err := r.checkNotRevoked(s, v.Chain); err != nil {
		return policy.Verified{}, err
	}
	return v, nil
}

func (s snapshot) isDue() bool { return !s.at.Before(s.due) }

func (s snapshot) renewalReason(forced bool) string {
	switch {
	case s.problem != nil:
		return s.problem.Error()
	case forced:
		return "asked for"
	}
	return cmp.Or(s.outdated, "due")
}

// lifetime returns the current certificate's lifetime and expiry.
// With no usable certificate, it returns ttl and the zero time.
func (s snapshot) lifetime(ttl time.Duration) (lifetime time.Duration, expires time.Time) {
	if s.problem != nil {
		return ttl, time.Time{}
	}
	return s.verified.NotAfter().Sub(s.stored.Received), s.verified.NotAfter()
}

// firstCAToExpire returns the CA in the chain that expires first, or nil if there is no valid chain.
func (s snapshot) firstCAToExpire() *x509.Certificate {
	if len(s.verified.Chain) < 2 {
		return nil
	}
	byExpiry := func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }
	return slices.MinFunc(s.verified.Chain[1:], byExpiry)
}

func (s snapshot) warnings(ttl time.Duration) (warnings []string) {
	if ca := s.firstCAToExpire(); ca != nil && ca.NotAfter.Sub(s.at) < max(caWarningPeriod, 2*ttl) {
		warnings = append(warnings, fmt.Sprintf(
			"the CA %q expires at %s, and no certificate can outlast it; replace it before then",
			ca.Subject.CommonName, ca.NotAfter.UTC().Format(time.RFC3339)))
	}
	if err := cmp.Or(s.rootsErr, s.identityCAsErr); err != nil {
		warnings = append(warnings, "nothing can be issued: "+err.Error())
	}
	if s.closedDir != "" {
		warnings = append(warnings, fmt.Sprintf(
			`the identity's group cannot enter %s, so it cannot read the key; open it with "chmod a+x"`, s.closedDir))
	}
	if s.denyErr != nil {
		warnings = append(warnings, "the deny list is not being applied to renewals: "+s.denyErr.Error())
	}
	for _, err := range slices.Concat(s.roots.Skipped, s.identityCAs.Skipped) {
		warnings = append(warnings, "a root is not trusted: "+err.Error())
	}
	return warnings
}
