package renew

import (
	"crypto/x509"
	"slices"

	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// checkNotRevoked reports a certificate of a verified chain that is on the deny list or on a CRL.
func (r *Renewer) checkNotRevoked(s snapshot, chain []*x509.Certificate) error {
	if err := s.denied.Check(chain); err != nil {
		return err
	}
	if r.IsRevoked == nil {
		return nil
	}
	return revocation.CheckChain(chain, r.IsRevoked)
}

// chainIsRevoked reports whether the stored certificate, or a CA above it, has been revoked.
func (r *Renewer) chainIsRevoked(s snapshot) bool {
	return slices.ContainsFunc(s.stored.Chain, func(cert *x509.Certificate) bool {
		return r.isRevoked(s, revocation.EntryOf(cert))
	})
}

// earlierIsRevoked reports whether a certificate that the stored one replaced has been revoked.
func (r *Renewer) earlierIsRevoked(s snapshot) bool {
	return slices.ContainsFunc(s.stored.Earlier, func(e revocation.Entry) bool { return r.isRevoked(s, e) })
}

// isRevoked asks the deny list, and every CA that may have signed one of this identity's certificates. The answer
// only decides whether a key is kept, so it needs no verified chain, which a revoked identity may not have.
func (r *Renewer) isRevoked(s snapshot, e revocation.Entry) bool {
	if s.denied.Has(e) {
		return true
	}
	if r.IsRevoked == nil {
		return false
	}
	cas := slices.Concat(s.stored.Chain, s.anchors())
	return slices.ContainsFunc(cas, func(ca *x509.Certificate) bool { return r.IsRevoked(e.Serial.Int(), ca) })
}
