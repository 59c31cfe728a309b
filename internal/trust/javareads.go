package trust

import (
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
)

// javaCurves are P-256, P-384, P-521, P-224, secp256k1, and the three common Brainpool curves.
var javaCurves = []string{
	"1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35", "1.3.132.0.33", "1.3.132.0.10",
	"1.3.36.3.3.2.8.1.1.7", "1.3.36.3.3.2.8.1.1.11", "1.3.36.3.3.2.8.1.1.13",
}

// extensionsWithNames are name constraints, the two kinds of alternative name, CRL locations and issuer information.
var extensionsWithNames = []string{oidNameConstraints, "2.5.29.17", "2.5.29.18", "2.5.29.31", "1.3.6.1.5.5.7.1.1"}

var (
	javaHost = regexp.MustCompile(`^(\.?[[:alnum:]][[:alnum:]-]*)+$`)
	javaURI  = regexp.MustCompile(`^[[:alpha:]][[:alnum:]+.-]*:[\w./:?=&,;@~+-]+$`)
	javaMail = regexp.MustCompile(`[^@.]$`)
)

// checkJavaReads returns the part of a certificate that Java may refuse. It errs toward
// refusing, because Java loads nothing from a store in which it refuses one certificate.
func checkJavaReads(c certificate) error {
	if len(c.Signed.Subject.Bytes) == 0 || len(c.Signed.Issuer.Bytes) == 0 {
		return errors.New("an empty name")
	} else if !javaReadsKey(c) {
		return errors.New("its kind of key")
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
	const oidKeyUsage, oidBasicConstraints = "2.5.29.15", "2.5.29.19"
	var err error
	switch {
	case id == oidKeyUsage:
		_, err = asn1.Unmarshal(value, &asn1.BitString{})
	case id == oidBasicConstraints:
		_, err = asn1.Unmarshal(value, &struct{}{})
	case slices.Contains(extensionsWithNames, id):
		return javaReadsNames(value, id == oidNameConstraints)
	}
	return err == nil
}

// javaReadsNames judges every name in der, however deep it lies.
func javaReadsNames(der []byte, areConstraints bool) bool {
	const mail, uri, address = 1, 6, 7
	for len(der) > 0 {
		var field asn1.RawValue
		var err error
		der, err = asn1.Unmarshal(der, &field)
		ok := err == nil
		switch {
		case field.IsCompound:
			ok = ok && javaReadsNames(field.Bytes, areConstraints)
		case field.Class != asn1.ClassContextSpecific:
		case field.Tag == mail:
			ok = javaMail.Match(field.Bytes)
		case field.Tag == uri && areConstraints:
			ok = javaHost.Match(field.Bytes)
		case field.Tag == uri:
			ok = javaURI.Match(field.Bytes)
		case field.Tag == address:
			ok = slices.Contains([]int{4, 8, 16, 32}, len(field.Bytes))
		}
		if !ok {
			return false
		}
	}
	return true
}
