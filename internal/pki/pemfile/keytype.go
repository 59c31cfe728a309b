package pemfile

import (
	"cmp"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
)

// unusableKeys names, by OID, the algorithms and curves for which OpenSSL makes keys and Go has no TLS.
var unusableKeys = map[string]string{
	"1.2.840.113549.1.1.10":   "RSA-PSS",
	"1.2.840.10040.4.1":       "DSA",
	"1.3.101.110":             "X25519",
	"1.3.101.111":             "X448",
	"1.3.101.113":             "Ed448",
	"1.2.840.10045.3.1.1":     "prime192v1",
	"1.3.132.0.10":            "secp256k1",
	"1.2.156.10197.1.301":     "SM2",
	"1.3.36.3.3.2.8.1.1.7":    "brainpoolP256r1",
	"1.3.36.3.3.2.8.1.1.11":   "brainpoolP384r1",
	"1.3.36.3.3.2.8.1.1.13":   "brainpoolP512r1",
	"2.16.840.1.101.3.4.3.17": "ML-DSA-44",
	"2.16.840.1.101.3.4.3.18": "ML-DSA-65",
	"2.16.840.1.101.3.4.3.19": "ML-DSA-87",
}

// whyUnusable explains a key that crypto/x509 does not parse, or that cannot sign.
func whyUnusable(b Block) error {
	var pkcs8 struct {
		Version   int
		Algorithm pkix.AlgorithmIdentifier
	}
	var sec1 struct {
		Version int
		Key     []byte
		Curve   asn1.RawValue `asn1:"explicit,tag:0"`
	}
	var name string
	var curve []byte
	if _, err := asn1.Unmarshal(b.Bytes, &pkcs8); err == nil {
		name, curve = unusableKeys[pkcs8.Algorithm.Algorithm.String()], pkcs8.Algorithm.Parameters.FullBytes
	} else if _, err := asn1.Unmarshal(b.Bytes, &sec1); err == nil {
		curve = sec1.Curve.Bytes
	} else if b.Type == "DSA "+TypeKey {
		name = "DSA"
	}
	var curveID asn1.ObjectIdentifier
	_, notNamed := asn1.Unmarshal(curve, &curveID)
	switch name = cmp.Or(name, unusableKeys[curveID.String()]); {
	case name != "":
		return fmt.Errorf("its key is of the type %s, which Go programs such as Nomad cannot use; make a key and a certificate with RSA, P-256, P-384, P-521 or Ed25519", name)
	case notNamed != nil && len(curve) > len(asn1.NullBytes):
		return formError("an EC key that spells out its curve's parameters", "openssl pkey -ec_param_enc named_curve -in {in} -out {out}")
	}
	return b.Errorf("cannot be parsed: %w", errors.New("it is not an RSA, P-256, P-384, P-521 or Ed25519 key as PKCS#8, SEC 1 or PKCS#1"))
}
