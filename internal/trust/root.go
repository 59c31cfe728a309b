package trust

import (
	"cmp"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

var errNotCertificate = errors.New("is not a certificate")

// A root is a certificate to trust.
type root struct {
	der []byte
	// hash is OpenSSL's hash of the subject.
	hash uint32
	// forJava is false for a certificate that Java may be unable to read.
	forJava bool
}

// A candidate is an undamaged certificate in a source. It becomes a root if its verdict is "trusted".
type candidate struct {
	root
	// name is for messages.
	name     string
	verdict  verdict
	warnings []string
}

// checkLabel returns an error unless b is a complete block labelled as a certificate.
func checkLabel(b pemfile.Block) error {
	switch {
	case strings.Contains(b.Type, pemfile.TypeKey):
		return fmt.Errorf(`it holds a private key%s; give only certificates, `+
			`and of a Secret project only "ca.crt", with "items"`, atLine(b))
	case b.Err != nil:
		return b.Err
	case !b.IsCertificate() && b.Type != pemfile.TypeTrusted:
		return fmt.Errorf("the block %q%s %w", b.Type, atLine(b), errNotCertificate)
	}
	return nil
}

// parseCandidate parses one certificate, and refuses a damaged one. A certificate from the system's
// own store is checked less strictly: OpenSSL only has to be able to load it.
func parseCandidate(b pemfile.Block, fromSystem bool, now time.Time) (candidate, error) {
	cert, settings, err := parseCertificate(b.Bytes)
	if err != nil {
		return candidate{}, damaged(b, err)
	}
	if len(settings) > 0 && b.Type != pemfile.TypeTrusted {
		return candidate{}, damaged(b, errors.New("other data follows it"))
	}
	verdict, err := readTrustSettings(settings)
	if err != nil {
		return candidate{}, damaged(b, err)
	}
	hash, subjectErr := subjectHash(cert.Signed.Subject.FullBytes)
	_, issuerErr := subjectHash(cert.Signed.Issuer.FullBytes)
	if subjectErr != nil || issuerErr != nil {
		return candidate{}, damaged(b, errors.New("a name in it cannot be read"))
	}
	if !fromSystem {
		if err := cert.checkKeyAndSignature(); err != nil {
			return candidate{}, damaged(b, err)
		}
	}
	c := candidate{
		root:    root{der: b.Bytes[:len(b.Bytes)-len(settings)], hash: hash},
		name:    "the certificate" + atLine(b) + describeSubject(cert),
		verdict: verdict,
	}
	c.checkForClients(cert, now)
	return c, nil
}

// checkForClients warns of whatever may keep a client from using the certificate, and sets forJava.
func (c *candidate) checkForClients(cert certificate, now time.Time) {
	parsed, goErr := x509.ParseCertificate(c.der)
	if goErr != nil {
		c.warnf("Go programs will ignore %s (%v)", c.name, goErr)
	} else if !parsed.IsCA && !pemfile.IsRoot(parsed) {
		c.warnf("%s is not a CA", c.name)
	}

	javaErr := checkJavaReads(cert)
	c.forJava = javaErr == nil
	if !c.forJava {
		c.warnf("%s is not in %s, since Java may refuse %v", c.name, javaStore, javaErr)
	}

	notBefore, notAfter, _ := cert.validity() // parseCertificate has checked the dates
	if now.After(notAfter) {
		c.warnf("%s expired on %s", c.name, notAfter.Format(time.DateOnly))
	} else if now.Before(notBefore) {
		c.warnf("%s is not valid before %s", c.name, notBefore.Format(time.RFC3339))
	}
}

func (c *candidate) warnf(format string, args ...any) {
	c.warnings = append(c.warnings, fmt.Sprintf(format, args...))
}

// describeSubject returns the common name, or else the whole subject, in brackets. It is "" if Go cannot read it.
func describeSubject(cert certificate) string {
	var parts pkix.RDNSequence
	if _, err := asn1.Unmarshal(cert.Signed.Subject.FullBytes, &parts); err != nil {
		return ""
	}
	var name pkix.Name
	name.FillFromRDNSequence(&parts)
	return " (" + cmp.Or(name.CommonName, name.String()) + ")"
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
