package renew

import (
	"cmp"
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// caWarning is how long before a CA's expiry the warnings start, unless two
// lifetimes are longer.
const caWarning = 30 * 24 * time.Hour

// A condition is what one look at the disk found.
type condition struct {
	at       time.Time
	roots    pemfile.Roots
	rootsErr error
	denied   denylist.List
	denyErr  error

	stored      identitydir.Identity
	verified    policy.Verified // set unless there is a problem
	hookPending bool
	// problem says why the identity cannot be used.
	problem error
	// outdated says why a usable identity must be replaced before its time.
	outdated string
	due      time.Time
}

func (r *Renewer) inspect() (c condition) {
	c.roots, c.rootsErr = pemfile.ReadRoots(r.CAFile)
	if r.DenyFile != "" {
		// A broken deny list must not stop renewals. It becomes a warning.
		c.denied, c.denyErr = denylist.Read(r.DenyFile)
	}
	c.stored, c.problem = r.dir().Read()
	// Taken after the read, so that a certificate that another writer has just stored is not from the future.
	c.at = now()
	c.due, c.hookPending = c.at, c.stored.HookPending && len(r.OnRenew) > 0
	if c.problem == nil {
		c.verified, c.problem = r.verify(c)
	}
	if c.problem != nil {
		return c
	}
	switch id, leaf := r.describe().ID, c.stored.Leaf(); {
	case c.rootsErr != nil:
		c.outdated = "the CA file cannot be read"
	case !pemfile.SameCertificates(c.roots.Certs, c.stored.Roots):
		c.outdated = "the CA file changed"
	case r.ReuseKey && slices.ContainsFunc(c.stored.Earlier, c.denied.Has):
		c.outdated = "an earlier certificate on this key is revoked"
	case id != "" && id != c.stored.IssuerID:
		c.outdated = "the issuer changed"
	case leaf.NotAfter.After(c.stored.Received.Add(r.Profile.TTL + 10*time.Minute)):
		c.outdated = "ttl was shortened"
	default:
		c.due = dueAt(c.stored.Received, c.verified.NotAfter(), leaf.Raw)
	}
	return c
}

func (r *Renewer) verify(c condition) (policy.Verified, error) {
	roots := c.roots.Certs
	if c.rootsErr != nil {
		roots = c.stored.Roots // the gate is on its last good ones too
	}
	v, err := policy.Verify(c.stored.Chain, pemfile.Pool(roots...), c.at)
	if err != nil {
		return policy.Verified{}, err
	}
	if v.Name != r.Profile.Name {
		return policy.Verified{}, fmt.Errorf("the certificate names %s, not %s", v.Name, r.Profile.Name)
	}
	if err := c.denied.Check(v.Chain); err != nil {
		return policy.Verified{}, err
	}
	return v, nil
}

func (c condition) isDue() bool { return !c.at.Before(c.due) }

func (c condition) why(forced bool) string {
	switch {
	case c.problem != nil:
		return c.problem.Error()
	case forced:
		return "asked for"
	}
	return cmp.Or(c.outdated, "due")
}

// life is what the CA granted last time and when that ends, or else what will be asked for.
func (c condition) life(ttl time.Duration) (lifetime time.Duration, expires time.Time) {
	if c.problem != nil {
		return ttl, time.Time{}
	}
	return c.verified.NotAfter().Sub(c.stored.Received), c.verified.NotAfter()
}

// firstCAToExpire returns nil if there is no valid chain.
func (c condition) firstCAToExpire() *x509.Certificate {
	if len(c.verified.Chain) < 2 {
		return nil
	}
	return slices.MinFunc(c.verified.Chain[1:], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
}

func (c condition) warnings(ttl time.Duration) (warnings []string) {
	if ca := c.firstCAToExpire(); ca != nil && ca.NotAfter.Sub(c.at) < max(caWarning, 2*ttl) {
		warnings = append(warnings, fmt.Sprintf("the CA %q expires at %s, and no certificate can outlast it; replace it before then",
			ca.Subject.CommonName, ca.NotAfter.UTC().Format(time.RFC3339)))
	}
	if c.rootsErr != nil {
		warnings = append(warnings, "nothing can be issued: "+c.rootsErr.Error())
	}
	if c.denyErr != nil {
		warnings = append(warnings, "the deny list is not being applied to renewals: "+c.denyErr.Error())
	}
	for _, err := range c.roots.Skipped {
		warnings = append(warnings, "a root is not trusted: "+err.Error())
	}
	return warnings
}
