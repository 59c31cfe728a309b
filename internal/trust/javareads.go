package trust

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"net"
	"regexp"
	"slices"
	"strings"
)

// javaCurves are P-256, P-384, P-521, P-224, secp256k1, and the three common Brainpool curves.
var javaCurves = []string{
	"1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35", "1.3.132.0.33", "1.3.132.0.10",
	"1.3.36.3.3.2.8.1.1.7", "1.3.36.3.3.2.8.1.1.11", "1.3.36.3.3.2.8.1.1.13",
}

// These match the names that Java is sure to accept.
var (
	javaHost = regexp.MustCompile(`^(\.?[[:alnum:]][[:alnum:]-]*)+$`)
	javaURI  = regexp.MustCompile(`^[[:alpha:]][[:alnum:]+.-]*:[\w./:?=&,;@~+-]+$`)
	javaMail = regexp.MustCompile(`[^@.]$`)
)

// checkJavaReads returns an error that names the part of a certificate that Java may refuse. It is stricter
// than Java, because Java loads nothing from a store in which it refuses one certificate.
func checkJavaReads(c certificate) error {
	switch {
	case len(c.Signed.Subject.Bytes) == 0 || len(c.Signed.Issuer.Bytes) == 0:
		return errors.New("an empty name")
	case !javaReadsKey(c):
		return errors.New("its kind of key")
	case c.version() < 3 && c.Signed.Extensions != nil:
		return fmt.Errorf("extensions in version %d", c.version())
	}
	seen := map[string]bool{}
	for _, e := range c.Signed.Extensions {
		id := e.id()
		isUnreadable := e.isCritical() && !javaReadsCritical(id, e.value())
		if seen[id] || isUnreadable {
			return fmt.Errorf("its extension %s", id)
		}
		seen[id] = true
	}
	return nil
}

func javaReadsKey(c certificate) bool {
	const minRSABits, maxRSABits, maxExponentBits = 512, 16384, 64
	key := c.Signed.PublicKey
	switch key.Algorithm.Algorithm.String() {
	case oidECKey:
		var curve asn1.ObjectIdentifier
		_, err := asn1.Unmarshal(key.Algorithm.Parameters.FullBytes, &curve)
		return err == nil && slices.Contains(javaCurves, curve.String()) && !c.hasCompressedKey()
	case oidRSAKey:
		var rsa struct{ N, E *big.Int }
		_, err := asn1.Unmarshal(key.Key.Bytes, &rsa)
		return err == nil && rsa.N.BitLen() >= minRSABits && rsa.N.BitLen() <= maxRSABits && rsa.E.BitLen() <= maxExponentBits
	}
	return true
}

// javaReadsCritical reports whether Java accepts a critical extension.
// Other extensions do not matter, because Java skips them if it cannot read them.
func javaReadsCritical(id string, value []byte) bool {
	const (
		keyUsage          = "2.5.29.15"
		altNames          = "2.5.29.17"
		basicConstraints  = "2.5.29.19"
		policies          = "2.5.29.32"
		policyMappings    = "2.5.29.33"
		policyConstraints = "2.5.29.36"
		extendedKeyUsage  = "2.5.29.37"
		inhibitAnyPolicy  = "2.5.29.54"

		standardArc = "2.5.29."
		pkixArc     = "1.3.6.1.5.5.7.1."
	)
	switch id {
	case keyUsage:
		return parsesExactly(value, &asn1.BitString{})
	case inhibitAnyPolicy:
		return parsesExactly(value, new(int))
	case basicConstraints, extendedKeyUsage, policies, policyMappings, policyConstraints:
		return parsesExactly(value, new([]asn1.RawValue))
	case altNames:
		return javaReadsAltNames(value)
	case oidNameConstraints:
		return javaReadsNameConstraints(value)
	}
	// The other standard extensions should never be critical. Java does not parse a private extension.
	return !strings.HasPrefix(id, standardArc) && !strings.HasPrefix(id, pkixArc)
}

func javaReadsAltNames(value []byte) bool {
	var names []asn1.RawValue
	if !parsesExactly(value, &names) {
		return false
	}
	for _, name := range names {
		if !javaReadsName(name, javaURI) {
			return false
		}
	}
	return true
}

func javaReadsNameConstraints(value []byte) bool {
	type subtree struct{ Name asn1.RawValue }
	var constraints struct {
		Permitted []subtree `asn1:"optional,tag:0"`
		Excluded  []subtree `asn1:"optional,tag:1"`
	}
	if !parsesExactly(value, &constraints) {
		return false
	}
	for _, s := range slices.Concat(constraints.Permitted, constraints.Excluded) {
		if !javaReadsName(s.Name, javaHost) { // a constraint on URIs is a host
			return false
		}
	}
	return true
}

// javaReadsName reports whether Java accepts a GeneralName.
func javaReadsName(name asn1.RawValue, validURI *regexp.Regexp) bool {
	// The first byte gives the type of the name.
	const (
		other      = 0xa0
		mail       = 0x81
		dns        = 0x82
		directory  = 0xa4
		uri        = 0x86
		address    = 0x87
		registered = 0x88
	)
	switch name.FullBytes[0] {
	case mail:
		return javaMail.Match(name.Bytes)
	case dns:
		return true
	case uri:
		return validURI.Match(name.Bytes)
	case address:
		// A constraint has a mask after its address.
		sizes := []int{net.IPv4len, 2 * net.IPv4len, net.IPv6len, 2 * net.IPv6len}
		return slices.Contains(sizes, len(name.Bytes))
	case directory:
		_, err := subjectHash(name.Bytes)
		return err == nil
	case other:
		const explicitTag0 = 0xa0
		var oid asn1.ObjectIdentifier
		value, err := asn1.Unmarshal(name.Bytes, &oid)
		return err == nil && len(value) > 0 && value[0] == explicitTag0
	case registered:
		return new(x509.OID).UnmarshalBinary(name.Bytes) == nil
	}
	return false
}
