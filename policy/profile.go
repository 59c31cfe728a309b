package policy

import (
	"crypto"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"net/url"
	"time"
)

// CommonName is the subject of every confined identity. It contains spaces, so
// that a verifier that falls back on the common name cannot mistake it for a host name.
const CommonName = "healthcert confined identity"

const (
	// backdate lets a verifier whose clock is a little behind accept a new certificate.
	backdate = time.Minute
	// clockSkew is how far a CA's clock may be ahead before a certificate's lifetime counts as too long.
	clockSkew = 5 * time.Minute
)

// OID returns the private extended key usage that a confined identity has in
// place of clientAuth:
//
//	1.2.840.113556.1.8000.2554.60331.4034.19556.20337.35847.1132748.4666469.1
//
// The arc is derived from a GUID. The usual arc for that purpose is 2.25.<uuid>, which Go and Vault cannot parse.
func OID() asn1.ObjectIdentifier {
	return asn1.ObjectIdentifier{1, 2, 840, 113556, 1, 8000, 2554, 60331, 4034, 19556, 20337, 35847, 1132748, 4666469, 1}
}

// A Profile describes one identity's certificate, both to request it from a CA and
// to check what the CA returns.
type Profile struct {
	Name Name
	// TTL is the lifetime to ask for. A CA may grant less, but not more.
	TTL time.Duration
}

// Template returns the certificate to sign at the given time.
func (p Profile) Template(now time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:               pkix.Name{CommonName: CommonName},
		URIs:                  []*url.URL{p.Name.URL()},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(p.TTL),
		KeyUsage:              x509.KeyUsageDigitalSignature,
		UnknownExtKeyUsage:    []asn1.ObjectIdentifier{OID()},
		BasicConstraintsValid: true,
	}
}

// Check accepts a CA's answer, leaf first, if it passes Verify and is the
// certificate that the profile describes for the given key.
func (p Profile) Check(
	chain []*x509.Certificate, key crypto.PublicKey, roots *x509.CertPool, now time.Time,
) (Verified, error) {
	switch {
	case p.Name == Name{}:
		return Verified{}, fmt.Errorf("%w: Profile.Name is not set", ErrProfile)
	case p.TTL <= 0:
		return Verified{}, fmt.Errorf("%w: Profile.TTL is %s, and must be positive", ErrProfile, p.TTL)
	}
	v, err := Verify(chain, roots, now)
	if err != nil {
		return Verified{}, err
	}
	if difference := p.difference(v, key, now); difference != "" {
		return Verified{}, fmt.Errorf("%w: %s", ErrProfile, difference)
	}
	return v, nil
}

// difference describes the first way in which v departs from the profile, or returns "" if there is none.
func (p Profile) difference(v Verified, key crypto.PublicKey, now time.Time) string {
	leaf, want := v.Chain[0], p.Template(now)
	switch {
	case v.Name != p.Name:
		return fmt.Sprintf("it names %s, not %s", v.Name, p.Name)
	case !sameKey(leaf.PublicKey, key):
		return "it is for another key"
	case leaf.Subject.CommonName != want.Subject.CommonName:
		return fmt.Sprintf("its common name is %q, not %q", leaf.Subject.CommonName, want.Subject.CommonName)
	case leaf.KeyUsage != want.KeyUsage:
		return fmt.Sprintf("its key usage is %s, not digitalSignature alone", keyUsageNames(leaf.KeyUsage))
	case leaf.NotAfter.After(want.NotAfter.Add(clockSkew)):
		return fmt.Sprintf("it lasts until %s, longer than the %s asked for", timestamp(leaf.NotAfter), p.TTL)
	}
	return ""
}

func sameKey(a, b crypto.PublicKey) bool {
	key, ok := a.(interface{ Equal(crypto.PublicKey) bool })
	return ok && key.Equal(b)
}
