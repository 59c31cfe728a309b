package trust

import (
	"bytes"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// maxCertificate is about a hundred times the size of a large root.
const maxCertificate readfile.Limit = 256 << 10

const (
	oidSubjectKeyID    = "2.5.29.14"
	oidAuthorityKeyID  = "2.5.29.35"
	oidNameConstraints = "2.5.29.30"
)

var errStructure = errors.New("it does not have the structure of a certificate")

// A certificate is the structure that OpenSSL needs in order to load one, which is much less than
// crypto/x509 asks for. OpenSSL drops a whole bundle if it cannot load one block.
type certificate struct {
	Signed struct {
		Version   asn1.RawValue `asn1:"optional,explicit,tag:0"`
		Serial    *big.Int
		Algorithm pkix.AlgorithmIdentifier
		Issuer    asn1.RawValue
		Validity  struct{ NotBefore, NotAfter asn1.RawValue }
		Subject   asn1.RawValue
		PublicKey struct {
			Algorithm pkix.AlgorithmIdentifier
			Key       asn1.BitString
		}
		IssuerID   asn1.BitString `asn1:"optional,tag:1"`
		SubjectID  asn1.BitString `asn1:"optional,tag:2"`
		Extensions []extension    `asn1:"optional,explicit,tag:3"`
	}
	Algorithm pkix.AlgorithmIdentifier
	Signature asn1.BitString
}

// An extension is an OID, perhaps the critical flag, and a value. pkix.Extension would
// refuse an OID that is made from a UUID, and a flag that is true but not 0xff.
type extension []asn1.RawValue

// id returns the OID, or "" if the extension is malformed.
func (e extension) id() string {
	var tags []byte
	for _, field := range e {
		tags = append(tags, field.FullBytes[0])
	}
	wellFormed := bytes.Equal(tags, []byte{asn1.TagOID, asn1.TagOctetString}) ||
		bytes.Equal(tags, []byte{asn1.TagOID, asn1.TagBoolean, asn1.TagOctetString}) && len(e[1].Bytes) == 1
	if !wellFormed {
		return ""
	}
	return oidString(e[0])
}

// oidString returns an OID of any size in dotted form, or "" if v is not one.
func oidString(v asn1.RawValue) string {
	var oid x509.OID
	if len(v.FullBytes) == 0 || v.FullBytes[0] != asn1.TagOID || oid.UnmarshalBinary(v.Bytes) != nil {
		return ""
	}
	return oid.String()
}

// hasOddParameters reports whether an algorithm's parameters are other than none, NULL, an OID or a SEQUENCE.
func hasOddParameters(algorithm pkix.AlgorithmIdentifier) bool {
	const sequence = 0x30
	der := algorithm.Parameters.FullBytes
	return der != nil && !bytes.Equal(der, asn1.NullBytes) && oidString(algorithm.Parameters) == "" && der[0] != sequence
}

func (e extension) isCritical() bool { return len(e) == 3 && e[1].Bytes[0] != 0 }
func (e extension) value() []byte    { return e[len(e)-1].Bytes }

// parseCertificate returns the certificate at the start of der, and what follows it.
func parseCertificate(der []byte) (c certificate, rest []byte, err error) {
	var whole asn1.RawValue
	if readfile.Limit(len(der)) > maxCertificate {
		return c, nil, fmt.Errorf("it is over the limit of %s", maxCertificate)
	} else if rest, err = asn1.Unmarshal(der, &whole); err != nil || !parsesExactly(whole.FullBytes, &c) {
		return c, nil, errStructure
	}
	if _, _, err := c.validity(); err != nil || c.version() == 0 ||
		slices.ContainsFunc([]pkix.AlgorithmIdentifier{c.Algorithm, c.Signed.Algorithm, c.Signed.PublicKey.Algorithm}, hasOddParameters) ||
		slices.ContainsFunc(c.Signed.Extensions, func(e extension) bool { return e.id() == "" }) {
		return c, nil, errStructure
	}
	return c, rest, nil
}

// parsesExactly parses der into value, and reports whether that took in all of it.
// encoding/asn1 skips fields that it does not expect, which shows when the value is encoded again.
func parsesExactly[T any](der []byte, value *T) bool {
	_, parseErr := asn1.Unmarshal(der, value)
	again, err := asn1.Marshal(*value)
	return parseErr == nil && err == nil && bytes.Equal(again, der)
}

// version returns 1, 2 or 3, or else 0.
func (c certificate) version() int {
	var stored int
	if c.Signed.Version.FullBytes != nil {
		if rest, err := asn1.Unmarshal(c.Signed.Version.Bytes, &stored); err != nil || len(rest) > 0 || stored < 0 || stored > 2 {
			return 0
		}
	}
	return stored + 1
}

func (c certificate) validity() (notBefore, notAfter time.Time, err error) {
	_, startErr := asn1.Unmarshal(c.Signed.Validity.NotBefore.FullBytes, &notBefore)
	_, endErr := asn1.Unmarshal(c.Signed.Validity.NotAfter.FullBytes, &notAfter)
	return notBefore, notAfter, errors.Join(startErr, endErr)
}

// extension returns an extension's value, or nil.
func (c certificate) extension(oid string) []byte {
	if i := slices.IndexFunc(c.Signed.Extensions, func(e extension) bool { return e.id() == oid }); i >= 0 {
		return c.Signed.Extensions[i].value()
	}
	return nil
}

// namesItself reports whether the certificate names itself as its issuer.
func (c certificate) namesItself() bool {
	var own []byte
	var authority struct {
		KeyID []byte `asn1:"optional,tag:0"`
	}
	// An ID that cannot be read counts as absent.
	_, _ = asn1.Unmarshal(c.extension(oidSubjectKeyID), &own)
	_, _ = asn1.Unmarshal(c.extension(oidAuthorityKeyID), &authority)
	return bytes.Equal(c.Signed.Subject.FullBytes, c.Signed.Issuer.FullBytes) && (authority.KeyID == nil || bytes.Equal(authority.KeyID, own))
}

// foreignKeyErrors are the errors with which crypto/x509 refuses a key that OpenSSL uses.
// They are matched as text because they have no types.
var foreignKeyErrors = []string{"unsupported elliptic curve", "invalid ECDSA parameters", "RSA key missing NULL", "invalid RSA public exponent"}

// checkKeyAndSignature detects a corrupted character, which parsing alone rarely does.
// It returns nil for a key or an algorithm that Go cannot judge.
func (c certificate) checkKeyAndSignature() error {
	// crypto/x509 is given the key and the algorithms without the rest, which it might refuse.
	bare, emptyName := c, asn1.RawValue{Tag: asn1.TagSequence, IsCompound: true}
	bare.Signed.Serial, bare.Signed.Issuer, bare.Signed.Subject, bare.Signed.Extensions = big.NewInt(1), emptyName, emptyName, nil
	anyTime := asn1.RawValue{Tag: asn1.TagUTCTime, Bytes: []byte("000101000000Z")}
	bare.Signed.Validity.NotBefore, bare.Signed.Validity.NotAfter = anyTime, anyTime
	der, err := asn1.Marshal(bare)
	if err != nil {
		return err
	}
	parsed, err := x509.ParseCertificate(der)
	switch {
	case err != nil && (c.hasCompressedKey() || slices.ContainsFunc(foreignKeyErrors, func(s string) bool { return strings.Contains(err.Error(), s) })):
		return nil
	case err != nil || !c.namesItself():
		return err
	}
	signed, err := asn1.Marshal(c.Signed)
	if err != nil {
		return err
	}
	err = parsed.CheckSignature(parsed.SignatureAlgorithm, signed, parsed.Signature)
	if errors.Is(err, rsa.ErrVerification) || err != nil && strings.HasSuffix(err.Error(), "verification failure") {
		return errors.New("it does not match its own signature")
	}
	return nil
}

const oidECKey = "1.2.840.10045.2.1"

// hasCompressedKey reports whether the key is an EC point in OpenSSL's "compressed" or "hybrid" form.
func (c certificate) hasCompressedKey() bool {
	key := c.Signed.PublicKey
	return key.Algorithm.Algorithm.String() == oidECKey && len(key.Key.Bytes) > 0 && slices.Contains([]byte{2, 3, 6, 7}, key.Key.Bytes[0])
}
