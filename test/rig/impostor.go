package rig

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"net"
	"net/url"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// An Impostor is a certificate that differs from a valid identity in one way.
type Impostor struct {
	Name string
	Cert Cert
	// Why is part of the error message with which it must be refused.
	Why string
}

// Impostors returns certificates that policy.Verify must refuse, each made from
// the health identity of the given node under ca.
func Impostors(t testing.TB, ca Cert, node string) []Impostor {
	t.Helper()
	name := Name(t, node, policy.Health)
	leaf := func(tweak Tweak) Cert { return ca.Identity(t, name, tweak) }
	under := func(tweak Tweak) Cert { return ca.Sign(t, pemfile.RootTemplate(), tweak).Identity(t, name) }
	uri := func(s string) Cert {
		return leaf(altNames(t, asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 6, Bytes: []byte(s)}))
	}
	clientAuth, serverAuth := []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	otherOID := asn1.ObjectIdentifier{1, 2, 3, 4}
	long := ca.Identity(t, name)
	for range 10 {
		long.Chain = append(long.Chain, ca.Leaf())
	}
	return []Impostor{
		{"another CA", NewCA(t).Identity(t, name), "does not chain"},
		{"self-signed", Cert{}.Identity(t, name), "does not chain"},
		{"expired", leaf(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }), "expired at"},
		{"not yet valid", leaf(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(30 * time.Minute) }), "not valid before"},
		{"an agent's certificate", ca.Agent(t, "server.global.nomad"), "serverAuth and clientAuth"},
		{"clientAuth with the right URI", leaf(func(c *x509.Certificate) { c.UnknownExtKeyUsage, c.ExtKeyUsage = nil, clientAuth }), "is clientAuth, not"},
		{"no EKU", leaf(func(c *x509.Certificate) { c.UnknownExtKeyUsage = nil }), "good for everything"},
		{"the OID plus clientAuth", leaf(func(c *x509.Certificate) { c.ExtKeyUsage = clientAuth }), "clientAuth and the healthcert OID"},
		{"the OID plus any", leaf(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageAny} }), "anyExtendedKeyUsage"},
		{"the OID plus another", leaf(func(c *x509.Certificate) { c.UnknownExtKeyUsage = append(c.UnknownExtKeyUsage, otherOID) }), "1.2.3.4"},
		{"another private OID", leaf(func(c *x509.Certificate) { c.UnknownExtKeyUsage[0] = otherOID }), "is 1.2.3.4, not"},
		{"a CA as leaf", leaf(func(c *x509.Certificate) { c.IsCA = true }), "it is a CA"},
		{"no URI", leaf(func(c *x509.Certificate) { c.URIs = nil }), "but has none"},
		{"two URIs", leaf(func(c *x509.Certificate) { c.URIs = []*url.URL{name.URL(), name.URL()} }), "one URI"},
		{"an added DNS name", leaf(func(c *x509.Certificate) { c.DNSNames = []string{"server.global.nomad"} }), `DNS name "server.global.nomad"`},
		{"an added IP address", leaf(func(c *x509.Certificate) { c.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)} }), "IP address 127.0.0.1"},
		{"an added email address", leaf(func(c *x509.Certificate) { c.EmailAddresses = []string{"a@example.com"} }), "a@example.com"},
		{"an added name that Go ignores", leaf(altNames(t,
			asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 6, Bytes: []byte(name.String())},
			asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 8, Bytes: []byte{0x2a, 3}})), "1 of another kind"},
		{"the URI as a DNS name", leaf(altNames(t, asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 2, Bytes: []byte(name.String())})), "one URI"},
		{"an upper-case scheme", uri("HEALTHCERT://" + name.Host() + "/health"), "is not of the form"},
		{"a path trick in the URI", uri("healthcert://" + name.Host() + "/metrics/../health"), "is not of the form"},
		{"another node's delegate", ca.Delegate(t, "other").Identity(t, name), "does not chain"},
		{"the delegate of a parent name", under(func(c *x509.Certificate) { c.PermittedURIDomains = []string{"global.nomad"} }), "may name only global.nomad"},
		{"a serverAuth intermediate", under(func(c *x509.Certificate) { c.ExtKeyUsage = serverAuth }), "is limited to serverAuth"},
		{"a serverAuth intermediate above the delegate", ca.Sign(t, pemfile.RootTemplate(), func(c *x509.Certificate) { c.ExtKeyUsage = serverAuth }).
			Delegate(t, node).Identity(t, name), "is limited to serverAuth"},
		{"an expired intermediate", under(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Second) }), "expired at"},
		{"a leaf as intermediate", ca.Identity(t, name).Identity(t, name, func(c *x509.Certificate) { c.Subject.OrganizationalUnit = []string{"x"} }), "does not chain"},
		{"an overlong chain", long, "the limit is 10"},
	}
}

// altNames sets the subject alternative names as raw bytes, so that crypto/x509 cannot
// normalise them.
func altNames(t testing.TB, names ...asn1.RawValue) Tweak {
	value, err := asn1.Marshal(names)
	Must(t, err)
	return func(c *x509.Certificate) {
		c.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{2, 5, 29, 17}, Value: value}}
	}
}
