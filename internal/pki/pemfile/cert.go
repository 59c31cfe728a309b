package pemfile

import (
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// ErrNoCertificate is returned for a file that holds no certificate, not even a damaged one.
var ErrNoCertificate = errors.New("it holds no certificate in PEM or DER form")

// ParseCertificates returns the certificates in data, in their order. There
// must be at least one, and none may be damaged.
func ParseCertificates(data []byte) ([]*x509.Certificate, error) {
	found, err := parseCertificates(data)
	if len(found.unparsable) > 0 {
		return nil, found.unparsable[0]
	}
	return found.certs, err
}

// foundCertificates is what a file holds, apart from keys.
type foundCertificates struct {
	certs []*x509.Certificate
	// unparsable has an error for each complete certificate that crypto/x509 refuses.
	unparsable []error
	// otherForm is the error for the first block that holds certificates in a form that is not read.
	otherForm error
}

// parseCertificates fails for a damaged block, or if no certificate can be parsed.
func parseCertificates(data []byte) (foundCertificates, error) {
	var found foundCertificates
	for _, b := range Blocks(data) {
		if b.Err != nil && !b.IsKey() {
			return foundCertificates{unparsable: found.unparsable}, b.Err
		}
		if !b.IsCertificate() {
			found.otherForm = cmp.Or(found.otherForm, b.CertificateForm())
			continue
		}
		cert, err := b.Certificate()
		if err != nil {
			found.unparsable = append(found.unparsable, err)
			continue
		}
		found.certs = append(found.certs, cert)
	}
	switch {
	case len(found.certs) > 0:
		return found, nil
	case len(found.unparsable) > 0:
		return found, found.unparsable[0]
	}
	return found, cmp.Or(found.otherForm, ErrNoCertificate)
}

// Certificates reads a file with ParseCertificates.
func Certificates(path string) ([]*x509.Certificate, error) {
	return Read(path, ParseCertificates)
}

// EncodeCertificates returns the certificates as PEM.
func EncodeCertificates(certs ...*x509.Certificate) []byte {
	var out []byte
	for _, cert := range certs {
		out = append(out, pem.EncodeToMemory(&pem.Block{Type: TypeCertificate, Bytes: cert.Raw})...)
	}
	return out
}

// SameCertificates reports whether two lists hold the same certificates in the same order.
func SameCertificates(a, b []*x509.Certificate) bool {
	return slices.EqualFunc(a, b, (*x509.Certificate).Equal)
}

// Read parses a file, and puts its path in front of any error.
func Read[T any](path string, parse func([]byte) (T, error)) (T, error) {
	var zero T
	data, err := readfile.Bytes(path, readfile.MaxPEM)
	if err != nil {
		return zero, err
	}
	value, err := parse(data)
	if err != nil {
		return zero, InFile(path, err)
	}
	return value, nil
}

// Roots is the content of a CA file.
type Roots struct {
	Certs []*x509.Certificate
	// Skipped has an error for each complete certificate that Go will not parse, such as one with
	// a negative serial number, and for a block in a form that Nomad would not read either.
	// The file's other certificates are still trusted.
	Skipped []error
}

// ReadRoots reads a CA file. A file with no usable certificate is an error.
// So is a truncated file, since a root may be missing from it.
func ReadRoots(path string) (Roots, error) {
	return Read(path, func(data []byte) (Roots, error) { return ParseRoots(path, data) })
}

// ParseRoots is ReadRoots for a file that has been read.
func ParseRoots(path string, data []byte) (Roots, error) {
	found, err := parseCertificates(data)
	roots := Roots{Certs: found.certs}
	for _, cause := range found.unparsable {
		roots.Skipped = append(roots.Skipped, InFile(path, cause))
	}
	if found.otherForm != nil {
		roots.Skipped = append(roots.Skipped, fmt.Errorf("%s: a block is not read, because %w", path, found.otherForm))
	}
	return roots, err
}

// Pool returns the roots as a pool.
func (r Roots) Pool() *x509.CertPool { return Pool(r.Certs...) }

// Pool returns a pool of the given certificates.
func Pool(certs ...*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range certs {
		pool.AddCert(cert)
	}
	return pool
}

// ReadRequest reads a certificate signing request and checks its signature.
func ReadRequest(path string) (*x509.CertificateRequest, error) {
	return Read(path, parseRequest)
}

func parseRequest(data []byte) (*x509.CertificateRequest, error) {
	for _, b := range Blocks(data) {
		if b.Err != nil {
			return nil, b.Err
		}
		if !strings.HasSuffix(b.Type, TypeRequest) {
			continue
		}
		csr, err := x509.ParseCertificateRequest(b.Bytes)
		if err != nil {
			return nil, b.errorf("cannot be parsed: %w", err)
		}
		return csr, csr.CheckSignature()
	}
	return nil, errors.New("it holds no certificate request in PEM or DER form")
}
