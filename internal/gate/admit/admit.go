// Package admit is the one rule by which a confined identity gets in, shared by
// the gate and by servers that are their own gate. It does no I/O.
package admit

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/healthcert/healthcert/policy"
)

// maxRemembered bounds the memory of verified chains.
const maxRemembered = 256

// ErrNotAllowed is wrapped by the error for a valid identity whose name is not on the list.
var ErrNotAllowed = errors.New("identity is not allowed here")

// A RevocationList is a deny list, or the entries of CRLs.
type RevocationList interface {
	// Check reports a revoked certificate in a verified chain.
	Check(chain []*x509.Certificate) error
}

// A Rule is fixed once made; a change of roots, names or revocations needs a new one.
type Rule struct {
	roots   *x509.CertPool
	names   map[policy.Name]bool
	revoked []RevocationList

	mu       sync.RWMutex
	verified map[[sha256.Size]byte]policy.Verified
}

// NewRule returns the rule that admits the given names under the given roots, unless they are revoked.
func NewRule(roots *x509.CertPool, names []policy.Name, revoked ...RevocationList) *Rule {
	r := &Rule{
		roots:    roots,
		names:    map[policy.Name]bool{},
		revoked:  revoked,
		verified: map[[sha256.Size]byte]policy.Verified{},
	}
	for _, name := range names {
		r.names[name] = true
	}
	return r
}

// Admit returns the name of the client that presented chain. TLS must have
// proved that the client holds the leaf's key. Admit is cheap enough to call on every request:
// only time can change the verdict on the same bytes, so the signatures of an
// admitted chain are not checked again.
func (r *Rule) Admit(chain []*x509.Certificate, now time.Time) (policy.Name, error) {
	digest := fingerprint(chain)
	r.mu.RLock()
	v, known := r.verified[digest]
	r.mu.RUnlock()
	if known && v.ValidAt(now) == nil {
		return v.Name, nil
	}

	v, err := policy.Verify(chain, r.roots, now)
	if err != nil {
		return policy.Name{}, err
	}
	if !r.names[v.Name] {
		return policy.Name{}, fmt.Errorf("%w: %s", ErrNotAllowed, v.Name)
	}
	for _, list := range r.revoked {
		if err := list.Check(v.Chain); err != nil {
			return policy.Name{}, err
		}
	}
	r.remember(digest, v)
	return v.Name, nil
}

func (r *Rule) remember(digest [sha256.Size]byte, v policy.Verified) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Each renewal leaves a dead entry behind; sweeping here keeps memory flat.
	for old, seen := range r.verified {
		isSuperseded := seen.Name == v.Name && !seen.NotAfter().After(v.NotAfter())
		if isSuperseded || len(r.verified) >= maxRemembered {
			delete(r.verified, old)
		}
	}
	r.verified[digest] = v
}

// fingerprint needs no separators, because DER carries its own length.
func fingerprint(chain []*x509.Certificate) (digest [sha256.Size]byte) {
	h := sha256.New()
	for _, cert := range chain {
		h.Write(cert.Raw)
	}
	h.Sum(digest[:0])
	return digest
}
