package pemfile

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// ParseCertificates returns the certificates in data, in their order. There
// must be at least one, and none may be damaged.
func ParseCertificates(data []byte) ([]*x509.Certificate, error) {
	var certs []*x509.Certificate
	for _, b := range Blocks(data) {
		if b.Err != nil && !b.IsKey() {
			return nil, b.Err
		}
		if b.IsCertificate() {
			cert, err := b.Certificate()
			if err != nil {
				return nil, err
			}
			certs = append(certs, cert)
		}
	}
	if len(certs) == 0 {
		return nil, errors.New("it holds no certificate in PEM or DER form")
	}
	return certs, nil
}

// Certificates reads a file with ParseCertificates.
func Certificates(path string) ([]*x509.Certificate, error) {
	return read(path, ParseCertificates)
}

// Request reads a certificate signing request and checks its signature.
func Request(path string) (*x509.CertificateRequest, error) {
	return read(path, func(data []byte) (*x509.CertificateRequest, error) {
		for _, b := range Blocks(data) {
			if b.Err != nil {
				return nil, b.Err
			}
			if strings.HasSuffix(b.Type, TypeRequest) {
				csr, err := x509.ParseCertificateRequest(b.Bytes)
				if err != nil {
					return nil, b.errorf("cannot be parsed: %w", err)
				}
				return csr, csr.CheckSignature()
			}
		}
		return nil, errors.New("it holds no certificate request in PEM or DER form")
	})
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

// read parses a file, and puts its path in front of any error.
func read[T any](path string, parse func([]byte) (T, error)) (T, error) {
	var zero T
	data, err := readfile.Bytes(path, readfile.MaxPEM)
	if err != nil {
		return zero, err
	}
	value, err := parse(data)
	if err != nil {
		return zero, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}
