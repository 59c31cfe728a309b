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
	oidECKey           = "1.2.840.10045.2.1"
	oidRSAKey          = "1.2.840.113549.1.1.1"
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
	isWithoutFlag := bytes.Equal(tags, []byte{asn1.TagOID, asn1.TagOctetString})
	isWithFlag := bytes.Equal(tags, []byte{asn1.TagOID, asn1.TagBoolean, asn1.TagOctetString}) && len(e[1].Bytes) == 1
	if !isWithoutFlag && !isWithFlag {
		return ""
	}
	return oidString(e[0])
}

func (e extension) isCritical() bool {
	const fieldsWithFlag = 3
	return len(e) == fieldsWithFlag && e[1].Bytes[0] != 0
}

func (e extension) value() []byte { return e[len(e)-1].Bytes }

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
	if der == nil || bytes.Equal(der, asn1.NullBytes) {
		return false
	}
	isOID := oidString(algorithm.Parameters) != ""
	return !isOID && der[0] != sequence
}

// parseCertificate returns the certificate at the start of der, and what follows it.
func parseCertificate(der []byte) (c certificate, rest []byte, err error) {
	if readfile.Limit(len(der)) > maxCertificate {
		return certificate{}, nil, fmt.Errorf("it is over the limit of %s", maxCertificate)
	}
	var whole asn1.RawValue
	rest, err = asn1.Unmarshal(der, &whole)
	if err != nil || !parsesExactly(whole.FullBytes, &c) || !c.hasValidFields() {
		return certificate{}, nil, errStructure
	}
	return c, rest, nil
}

// hasValidFields checks the fields that encoding/asn1 has left unparsed.
func (c certificate) hasValidFields() bool {
	if _, _, err := c.validity(); err != nil {
		return false
	}
	algorithms := []pkix.AlgorithmIdentifier{c.Algorithm, c.Signed.Algorithm, c.Signed.PublicKey.Algorithm}
	isMalformed := func(e extension) bool { return e.id() == "" }
	return c.version() != 0 &&
		!slices.ContainsFunc(algorithms, hasOddParameters) &&
		!slices.ContainsFunc(c.Signed.Extensions, isMalformed)
}

// parsesExactly parses der into value, and reports whether that took in all of it.
// encoding/asn1 skips fields that it does not expect, which shows when the value is encoded again.
func parsesExactly[T any](der []byte, value *T) bool {
	_, parseErr := asn1.Unmarshal(der, value)
	again, err := asn1.Marshal(*value)
	return parseErr == nil && err == nil && bytes.Equal(again, der)
}

// version returns 1, 2 or 3, or 0 if the field is malformed.
func (c certificate) version() int {
	if c.Signed.Version.FullBytes == nil {
		return 1
	}
	var fromZero int
	rest, err := asn1.Unmarshal(c.Signed.Version.Bytes, &fromZero)
	if err != nil || len(rest) > 0 || fromZero < 0 || fromZero > 2 {
		return 0
	}
	return fromZero + 1
}

func (c certificate) validity() (notBefore, notAfter time.Time, err error) {
	_, startErr := asn1.Unmarshal(c.Signed.Validity.NotBefore.FullBytes, &notBefore)
	_, endErr := asn1.Unmarshal(c.Signed.Validity.NotAfter.FullBytes, &notAfter)
	return notBefore, notAfter, errors.Join(startErr, endErr)
}

// extension returns an extension's value, or nil.
func (c certificate) extension(oid string) []byte {
	for _, e := range c.Signed.Extensions {
		if e.id() == oid {
			return e.value()
		}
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
	namesOtherKey := authority.KeyID != nil && !bytes.Equal(authority.KeyID, own)
	return bytes.Equal(c.Signed.Subject.FullBytes, c.Signed.Issuer.FullBytes) && !namesOtherKey
}

// checkKeyAndSignature detects a corrupted character, which parsing alone rarely does.
// It returns nil for a key or an algorithm that Go does not support.
func (c certificate) checkKeyAndSignature() error {
	parsed, err := c.parseKeyAndAlgorithms()
	if err != nil {
		if c.hasCompressedKey() || isUnsupportedKey(err) {
			return nil
		}
		return err
	}
	if !c.namesItself() {
		return nil // the issuer's key is not at hand
	}
	signed, err := asn1.Marshal(c.Signed)
	if err != nil {
		return err
	}
	if isWrongSignature(parsed.CheckSignature(parsed.SignatureAlgorithm, signed, parsed.Signature)) {
		return errors.New("it does not match its own signature")
	}
	return nil
}

// parseKeyAndAlgorithms has crypto/x509 parse a copy of the certificate that keeps only the key,
// the algorithms and the signature. crypto/x509 might refuse the other fields.
func (c certificate) parseKeyAndAlgorithms() (*x509.Certificate, error) {
	emptyName := asn1.RawValue{Tag: asn1.TagSequence, IsCompound: true}
	anyTime := asn1.RawValue{Tag: asn1.TagUTCTime, Bytes: []byte("000101000000Z")}
	bare := c
	bare.Signed.Serial = big.NewInt(1)
	bare.Signed.Issuer, bare.Signed.Subject = emptyName, emptyName
	bare.Signed.Validity.NotBefore, bare.Signed.Validity.NotAfter = anyTime, anyTime
	bare.Signed.Extensions = nil
	der, err := asn1.Marshal(bare)
	if err != nil {
		return nil, err
	}
	return x509.ParseCertificate(der)
}

// isUnsupportedKey reports whether crypto/x509 has refused a key that OpenSSL can use.
// The errors are matched as text because they have no types.
func isUnsupportedKey(err error) bool {
	phrases := []string{
		"unsupported elliptic curve", "invalid ECDSA parameters", "RSA key missing NULL", "invalid RSA public exponent",
	}
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(err.Error(), phrase) })
}

// isWrongSignature tells a signature that does not match from one that Go cannot check.
func isWrongSignature(err error) bool {
	if err == nil {
		return false
	}
	return errors.Is(err, rsa.ErrVerification) || strings.HasSuffix(err.Error(), "verification failure")
}

// hasCompressedKey reports whether the key is an EC point in OpenSSL's "compressed" or "hybrid" form.
func (c certificate) hasCompressedKey() bool {
	key := c.Signed.PublicKey
	if key.Algorithm.Algorithm.String() != oidECKey || len(key.Key.Bytes) == 0 {
		return false
	}
	// The first byte of a point gives its form.
	const compressedEven, compressedOdd, hybridEven, hybridOdd = 2, 3, 6, 7
	return slices.Contains([]byte{compressedEven, compressedOdd, hybridEven, hybridOdd}, key.Key.Bytes[0])
}
