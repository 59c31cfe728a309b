package trust

import (
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
)

// javaCurves are P-256, P-384, P-521, P-224, secp256k1, and the three common Brainpool curves.
var javaCurves = []string{
	"1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35", "1.3.132.0.33", "1.3.132.0.10",
	"1.3.36.3.3.2.8.1.1.7", "1.3.36.3.3.2.8.1.1.11", "1.3.36.3.3.2.8.1.1.13",
}

var (
	javaHost = regexp.MustCompile(`^(\.?[[:alnum:]][[:alnum:]-]*)+$`)
	javaURI  = regexp.MustCompile(`^[[:alpha:]][[:alnum:]+.-]*:[\w./:?=&,;@~+-]+$`)
	javaMail = regexp.MustCompile(`[^@.]$`)
)

// checkJavaReads returns the part of a certificate that Java may refuse. It errs toward
// refusing, because Java loads nothing from a store in which it refuses one certificate.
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
		if seen[id] || e.isCritical() && !javaReadsCritical(id, e.value()) {
			return fmt.Errorf("its extension %s", id)
		}
		seen[id] = true
	}
	return nil
}

func javaReadsKey(c certificate) bool {
	const oidRSAKey, maxExponentBits = "1.2.840.113549.1.1.1", 64
	switch key := c.Signed.PublicKey; key.Algorithm.Algorithm.String() {
	case oidECKey:
		var curve asn1.ObjectIdentifier
		_, err := asn1.Unmarshal(key.Algorithm.Parameters.FullBytes, &curve)
		return err == nil && slices.Contains(javaCurves, curve.String()) && !c.hasCompressedKey()
	case oidRSAKey:
		var rsa struct{ N, E *big.Int }
		_, err := asn1.Unmarshal(key.Key.Bytes, &rsa)
		return err == nil && rsa.N.BitLen() >= 512 && rsa.N.BitLen() <= 16384 && rsa.E.BitLen() <= maxExponentBits
	}
	return true
}

// javaReadsCritical judges a critical extension. Java skips any other that it cannot read.
func javaReadsCritical(id string, value []byte) bool {
	const (
		keyUsage, extendedKeyUsage, basicConstraints                  = "2.5.29.15", "2.5.29.37", "2.5.29.19"
		policies, policyMappings, policyConstraints, inhibitAnyPolicy = "2.5.29.32", "2.5.29.33", "2.5.29.36", "2.5.29.54"
		altNames, standardArc, pkixArc                                = "2.5.29.17", "2.5.29.", "1.3.6.1.5.5.7.1."
	)
	type subtree struct{ Name asn1.RawValue }
	var constraints struct {
		Permitted []subtree `asn1:"optional,tag:0"`
		Excluded  []subtree `asn1:"optional,tag:1"`
	}
	var names []asn1.RawValue
	switch id {
	case keyUsage:
		return parsesExactly(value, &asn1.BitString{})
	case inhibitAnyPolicy:
		return parsesExactly(value, new(int))
	case basicConstraints, extendedKeyUsage, policies, policyMappings, policyConstraints:
		return parsesExactly(value, new([]asn1.RawValue))
	case altNames:
		return parsesExactly(value, &names) && !slices.ContainsFunc(names, func(name asn1.RawValue) bool { return !javaReadsName(name, javaURI) })
	case oidNameConstraints:
		return parsesExactly(value, &constraints) &&
			!slices.ContainsFunc(slices.Concat(constraints.Permitted, constraints.Excluded), func(s subtree) bool { return !javaReadsName(s.Name, javaHost) })
	}
	// The other standard ones should never be critical. A private one is not parsed.
	return !strings.HasPrefix(id, standardArc) && !strings.HasPrefix(id, pkixArc)
}

// javaReadsName judges a GeneralName, by its first byte.
func javaReadsName(name asn1.RawValue, validURI *regexp.Regexp) bool {
	const other, mail, dns, directory, uri, address, registered = 0xa0, 0x81, 0x82, 0xa4, 0x86, 0x87, 0x88
	switch name.FullBytes[0] {
	case mail:
		return javaMail.Match(name.Bytes)
	case dns:
		return true
	case uri:
		return validURI.Match(name.Bytes)
	case address:
		return slices.Contains([]int{4, 8, 16, 32}, len(name.Bytes))
	case directory:
		_, err := subjectHash(name.Bytes)
		return err == nil
	case other:
		var oid asn1.ObjectIdentifier
		value, err := asn1.Unmarshal(name.Bytes, &oid)
		return err == nil && len(value) > 0 && value[0] == other
	case registered:
		return new(x509.OID).UnmarshalBinary(name.Bytes) == nil
	}
	return false
}
