// Package validity says when the end of a certificate is near enough to act on. verify and fleet share these rules.
package validity

import (
	"crypto/x509"
	"fmt"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	day = 24 * time.Hour
	// A certificate ends soon within longestNotice of its end, and only in the last 1/noticeShare of its life.
	longestNotice = 30 * day
	noticeShare   = 20
	// ReloadPatience is how long the agent's certificate may lie renewed on disk before Nomad should have loaded it.
	ReloadPatience = 5 * time.Minute
)

// A Period is the life of a certificate. The zero value is an unknown one, which never ends.
type Period struct{ From, Until time.Time }

// Of returns the life that a certificate states.
func Of(cert *x509.Certificate) Period { return Period{cert.NotBefore.UTC(), cert.NotAfter.UTC()} }

// ByEnd orders periods by their ends.
func ByEnd(a, b Period) int { return a.Until.Compare(b.Until) }

// IsZero reports whether the period is unknown.
func (p Period) IsZero() bool { return p.Until.IsZero() }

// HasEnded reports whether the certificate has expired.
func (p Period) HasEnded(now time.Time) bool { return !p.IsZero() && now.After(p.Until) }

// NoticeAt returns when the certificate begins to end soon.
func (p Period) NoticeAt() time.Time {
	return p.Until.Add(-min(longestNotice, p.Until.Sub(p.From)/noticeShare))
}

// EndsSoon is the rule for a certificate that a person replaces: the agent's, a delegate or a CA.
// It stays true after the end.
func (p Period) EndsSoon(now time.Time) bool { return !p.IsZero() && now.After(p.NoticeAt()) }

// IsInLastThird is the rule for an identity, which the renewer replaces by 60% of its life. From must be when
// the identity was received, since a CA dates a certificate back by minutes. It stays true after the end.
func (p Period) IsInLastThird(now time.Time) bool {
	return !p.IsZero() && p.Until.Sub(now) < p.Until.Sub(p.From)/3
}

// Ending completes a sentence about the certificate, as in "expires in 12 days" or "expired 3 hours ago".
func (p Period) Ending(now time.Time) string {
	if p.HasEnded(now) {
		return "expired " + Rounded(now.Sub(p.Until)) + " ago"
	}
	return "expires in " + Rounded(p.Until.Sub(now))
}

// Rounded returns a duration in words, rounded down to the largest unit of which it has at least two.
func Rounded(d time.Duration) string {
	switch {
	case d >= 2*day:
		return fmt.Sprint(int64(d/day), " days")
	case d >= 2*time.Hour:
		return fmt.Sprint(int64(d/time.Hour), " hours")
	case d >= 2*time.Minute:
		return fmt.Sprint(int64(d/time.Minute), " minutes")
	case d >= 2*time.Second:
		return fmt.Sprint(int64(d/time.Second), " seconds")
	}
	return "a second"
}

// CAsInUse returns the CAs above the leaf of a chain, nearest first, as far as the chain and the trusted CAs have them.
// Where a CA was issued again on the same key, the one that ends last counts. Unlike a verifier, it ignores dates.
func CAsInUse(chain, trusted []*x509.Certificate) (above []*x509.Certificate) {
	candidates := slices.Concat(chain[1:], trusted)
	slices.SortStableFunc(candidates, func(a, b *x509.Certificate) int { return b.NotAfter.Compare(a.NotAfter) })
	for cert := chain[0]; !pemfile.HasSigned(cert, cert); {
		i := slices.IndexFunc(candidates, func(ca *x509.Certificate) bool { return pemfile.HasSigned(ca, cert) })
		if i < 0 {
			break
		}
		cert = candidates[i]
		above = append(above, cert)
		candidates = slices.Delete(candidates, i, i+1) // CAs that have signed each other must not form a loop
	}
	return above
}
