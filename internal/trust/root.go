package trust

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// typeTrusted is OpenSSL's label for a certificate that trust settings may follow.
const typeTrusted = "TRUSTED CERTIFICATE"

var errNotCertificate = errors.New("is not a certificate")

// A root is a certificate to trust.
type root struct {
	der []byte
	// hash is OpenSSL's hash of the subject.
	hash uint32
}

// A looseCertificate is the part of a certificate's structure that every TLS library
// agrees on. It is parsed separately because crypto/x509 refuses some certificates that
// OpenSSL trusts, and those must stay in the output.
type looseCertificate struct {
	Signed struct {
		Version   int `asn1:"optional,explicit,default:0,tag:0"`
		Serial    asn1.RawValue
		Algorithm pkix.AlgorithmIdentifier
		Issuer    asn1.RawValue
		Validity  struct{ NotBefore, NotAfter time.Time }
		Subject   asn1.RawValue
		PublicKey struct {
			Algorithm pkix.AlgorithmIdentifier
			Key       asn1.BitString
		}
		IssuerID   asn1.BitString   `asn1:"optional,tag:1"`
		SubjectID  asn1.BitString   `asn1:"optional,tag:2"`
		Extensions []pkix.Extension `asn1:"optional,explicit,tag:3"`
	}
	Algorithm pkix.AlgorithmIdentifier
	Signature asn1.BitString
}

// goOnlyErrors are the errors with which crypto/x509 refuses an undamaged certificate.
// They are matched as text because they have no types.
var goOnlyErrors = []string{"negative serial number", "unsupported elliptic curve", "invalid ECDSA parameters", "invalid attribute value"}

// checkLabel returns an error unless b is a complete block labelled as a certificate.
func checkLabel(b pemfile.Block) error {
	switch {
	case strings.Contains(b.Type, pemfile.TypeKey):
		return fmt.Errorf(`it holds a private key%s; give only certificates, and of a Secret project only "ca.crt", with "items"`, atLine(b))
	case b.Err != nil:
		return b.Err
	case b.Type == "PKCS7" || b.Type == "CMS":
		return fmt.Errorf(`it holds a PKCS #7 bundle%s; convert it with "openssl pkcs7 -print_certs"`, atLine(b))
	case !b.IsCertificate() && b.Type != typeTrusted:
		return fmt.Errorf("the block %q%s %w", b.Type, atLine(b), errNotCertificate)
	}
	return nil
}

// parseRoot parses one certificate. It refuses a damaged one, because OpenSSL drops a
// whole bundle if it cannot read one block. A certificate from the system's own store is
// checked less strictly: it only has to be readable.
func parseRoot(b pemfile.Block, fromSystem bool, now time.Time) (r root, warnings []string, err error) {
	var o looseCertificate
	rest, err := asn1.Unmarshal(b.Bytes, &o)
	switch {
	case err != nil || o.Signed.Serial.Tag != asn1.TagInteger:
		return root{}, nil, fmt.Errorf(`the certificate%s is damaged or is something else; copy it again, or if it is PKCS #7, convert it with "openssl pkcs7 -print_certs"`, atLine(b))
	case len(rest) > 0 && b.Type == typeTrusted:
		return root{}, nil, fmt.Errorf(`the certificate%s has OpenSSL trust settings, which a bundle cannot keep; to trust it fully, convert it with "openssl x509"`, atLine(b))
	case len(rest) > 0:
		return root{}, nil, damaged(b, errors.New("other data follows it"))
	}
	hash, err := subjectHash(o.Signed.Subject.FullBytes)
	if _, issuerErr := subjectHash(o.Signed.Issuer.FullBytes); err != nil || issuerErr != nil {
		return root{}, nil, damaged(b, errors.New("a name in it cannot be read"))
	}

	name := "the certificate" + atLine(b)
	cert, err := x509.ParseCertificate(b.Bytes)
	if err == nil {
		name += " (" + cmp.Or(cert.Subject.CommonName, cert.Subject.String()) + ")"
	}
	switch {
	case err != nil && (fromSystem || slices.ContainsFunc(goOnlyErrors, func(s string) bool { return strings.Contains(err.Error(), s) })):
		warnings = append(warnings, fmt.Sprintf("Go programs will ignore %s (%v)", name, err))
	case err != nil:
		return root{}, nil, damaged(b, err)
	case !cert.IsCA && !pemfile.IsRoot(cert):
		warnings = append(warnings, name+" is not a CA")
	case !fromSystem && failsOwnSignature(cert):
		return root{}, nil, damaged(b, errors.New("it does not match its own signature"))
	}
	if validity := o.Signed.Validity; now.After(validity.NotAfter) {
		warnings = append(warnings, fmt.Sprintf("%s expired on %s", name, validity.NotAfter.Format(time.DateOnly)))
	} else if now.Before(validity.NotBefore) {
		warnings = append(warnings, fmt.Sprintf("%s is not valid before %s", name, validity.NotBefore.Format(time.RFC3339)))
	}
	return root{der: b.Bytes, hash: hash}, warnings, nil
}

// failsOwnSignature reports whether a root's self-signature is wrong. That detects a
// corrupted character, which parsing alone rarely does.
func failsOwnSignature(cert *x509.Certificate) bool {
	if !cert.IsCA || !pemfile.IsRoot(cert) {
		return false
	}
	err := cert.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature)
	_, insecure := errors.AsType[x509.InsecureAlgorithmError](err)
	return err != nil && !insecure && !errors.Is(err, x509.ErrUnsupportedAlgorithm)
}

func damaged(b pemfile.Block, cause error) error {
	return fmt.Errorf("the certificate%s is damaged: %w; copy the file again", atLine(b), cause)
}

func atLine(b pemfile.Block) string {
	if b.Line == 0 {
		return ""
	}
	return fmt.Sprintf(" at line %d", b.Line)
}
