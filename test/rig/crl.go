package rig

import (
	"crypto/rand"
	"crypto/x509"
	"math/big"
	"testing"
	"time"
)

// CRL signs a revocation list in DER that lasts an hour.
func (c Cert) CRL(t testing.TB, number int64, revoked ...Cert) []byte {
	t.Helper()
	template := &x509.RevocationList{Number: big.NewInt(number), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
	for _, cert := range revoked {
		template.RevokedCertificateEntries = append(template.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: cert.Leaf().SerialNumber, RevocationTime: time.Now()})
	}
	return c.SignCRL(t, template)
}

// SignCRL signs a revocation list in DER.
func (c Cert) SignCRL(t testing.TB, template *x509.RevocationList) []byte {
	t.Helper()
	der, err := x509.CreateRevocationList(rand.Reader, template, c.Leaf(), c.Key)
	Must(t, err)
	return der
}
