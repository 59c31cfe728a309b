// Package admit is the one rule by which a confined identity gets in, shared by
// the gate and by servers that are their own gate. It does no I/O.
package admit

import (
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/policy"
)

// maxRemembered bounds the memory of verified chains.
const maxRemembered = 256

// ErrNotAllowed is wrapped by the error for a valid identity whose name is not welcome.
var ErrNotAllowed = errors.New("identity is not allowed here")

// A Rule is fixed once made; a change of roots, names or deny list needs a new one.
type Rule struct {
	roots  *x509.CertPool
	names  []policy.Name
	denied denylist.List

	mu       sync.RWMutex
	verified map[[sha256.Size]byte]policy.Verified
}

// NewRule returns the rule that admits the given names under the given roots.
func NewRule(roots *x509.CertPool, names []policy.Name, denied denylist.List) *Rule {
	return &Rule{roots: roots, names: names, denied: denied, verified: map[[sha256.Size]byte]policy.Verified{}}
}

// Admit returns the name of the client that presented chain, which TLS has
// proved holds the leaf's key. It is cheap enough to call on every request:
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
	if !slices.Contains(r.names, v.Name) {
		return policy.Name{}, fmt.Errorf("%w: %s", ErrNotAllowed, v.Name)
	}
	if err := r.denied.Check(v.Chain); err != nil {
		return policy.Name{}, err
	}
	r.remember(digest, v)
	return v.Name, nil
}

func (r *Rule) remember(digest [sha256.Size]byte, v policy.Verified) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// Each renewal leaves a dead entry behind; sweeping here keeps memory flat.
	for old, seen := range r.verified {
		if seen.Name == v.Name && !seen.NotAfter().After(v.NotAfter()) || len(r.verified) >= maxRemembered {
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
