package pemfile

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
)

// Roots is the content of a CA file.
type Roots struct {
	Certs []*x509.Certificate
	// Skipped names each whole certificate that Go will not parse, such as one
	// with a negative serial number. It must not cost the others their trust.
	Skipped []error
}

// ReadRoots reads a CA file. A truncated file is an error, since a root may be
// missing from it, and so is one with no usable certificate.
func ReadRoots(path string) (Roots, error) {
	return read(path, func(data []byte) (Roots, error) { return parseRoots(path, data) })
}

func parseRoots(path string, data []byte) (Roots, error) {
	var roots Roots
	var first error
	for _, b := range Blocks(data) {
		if b.Err != nil && !b.IsKey() {
			return Roots{}, b.Err
		}
		if !b.IsCertificate() {
			continue
		}
		if cert, err := b.Certificate(); err == nil {
			roots.Certs = append(roots.Certs, cert)
		} else {
			first = cmp.Or(first, err)
			roots.Skipped = append(roots.Skipped, fmt.Errorf("%s: %w", path, err))
		}
	}
	if len(roots.Certs) == 0 {
		return Roots{}, cmp.Or(first, errors.New("it holds no certificate in PEM or DER form"))
	}
	return roots, nil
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
