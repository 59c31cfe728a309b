package policy

import (
	"bytes"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"slices"
)

// Seal returns the critical extension that marks a CA as one for confined identities alone.
// Its ID is [OID] with a 2 in place of the last 1, and its value is NULL.
//
// An X.509 verifier must refuse a chain with a critical extension that it does not know, and only Verify
// knows this one. So nothing that a sealed CA signs is accepted elsewhere, even by a verifier
// that ignores a CA's extended key usage, as Java's does.
func Seal() pkix.Extension {
	id := OID()
	id[len(id)-1] = 2 // the next number in our arc
	return pkix.Extension{Id: id, Critical: true, Value: []byte{asn1.TagNull, 0}}
}

// IsSealed reports whether cert has exactly the extension that Seal returns.
func IsSealed(cert *x509.Certificate) bool {
	seal := Seal()
	return slices.ContainsFunc(cert.Extensions, func(ext pkix.Extension) bool {
		return ext.Id.Equal(seal.Id) && ext.Critical && bytes.Equal(ext.Value, seal.Value)
	})
}

// withSealHandled returns a CA whose seal no longer counts as an unknown critical extension. A sealed CA
// is copied first, because crypto/tls shares parsed certificates between connections and so between verifiers.
func withSealHandled(ca *x509.Certificate) *x509.Certificate {
	if !IsSealed(ca) {
		return ca
	}
	handled := *ca
	unhandled := slices.Clone(ca.UnhandledCriticalExtensions)
	handled.UnhandledCriticalExtensions = slices.DeleteFunc(unhandled, Seal().Id.Equal)
	return &handled
}

// sealedRoots returns a pool of the sealed CAs among presented that are in roots, or nil if there are none.
// The new pool holds copies from withSealHandled. They are made from presented, since a pool cannot be listed.
func sealedRoots(presented []*x509.Certificate, roots *x509.CertPool) (found *x509.CertPool) {
	for _, ca := range presented {
		if !IsSealed(ca) || !contains(roots, ca) {
			continue
		}
		if found == nil {
			found = x509.NewCertPool()
		}
		found.AddCert(withSealHandled(ca))
	}
	return found
}

// contains reports whether cert is in pool. A pool has no such method, so
// this adds cert to a clone, which changes nothing if cert is there already.
func contains(pool *x509.CertPool, cert *x509.Certificate) bool {
	with := pool.Clone()
	with.AddCert(cert)
	return with.Equal(pool)
}

// restoreSeals puts the presented certificates in place of the copies in a path, so that no copy leaves this package.
func restoreSeals(path, presented []*x509.Certificate) {
	for i, cert := range path {
		if at := slices.IndexFunc(presented, cert.Equal); at >= 0 && IsSealed(cert) {
			path[i] = presented[at]
		}
	}
}
