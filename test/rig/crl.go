package rig

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"math/big"
	"testing"
	"time"
)

// CRL signs a revocation list in DER that lasts an hour.
func (c Cert) CRL(t testing.TB, number int64, revoked ...Cert) []byte {
	t.Helper()
	return c.SignCRL(t, crlTemplate(number, revoked))
}

// DeltaCRL is CRL for a list that holds only what has changed since the one numbered base.
func (c Cert) DeltaCRL(t testing.TB, number, base int64, revoked ...Cert) []byte {
	t.Helper()
	template := crlTemplate(number, revoked)
	value, err := asn1.Marshal(base)
	Must(t, err)
	template.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 27}, Critical: true, Value: value}}
	return c.SignCRL(t, template)
}

func crlTemplate(number int64, revoked []Cert) *x509.RevocationList {
	now := time.Now()
	template := &x509.RevocationList{Number: big.NewInt(number), ThisUpdate: now, NextUpdate: now.Add(time.Hour)}
	for _, cert := range revoked {
		entry := x509.RevocationListEntry{SerialNumber: cert.Leaf().SerialNumber, RevocationTime: now}
		template.RevokedCertificateEntries = append(template.RevokedCertificateEntries, entry)
	}
	return template
}

// SignCRL signs a revocation list in DER.
func (c Cert) SignCRL(t testing.TB, template *x509.RevocationList) []byte {
	t.Helper()
	der, err := x509.CreateRevocationList(rand.Reader, template, c.Leaf(), c.Key)
	Must(t, err)
	return der
}
