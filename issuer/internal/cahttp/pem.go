package cahttp

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// ErrNoCertificate means that a successful reply to a signing request had no certificate in it.
var ErrNoCertificate = errors.New("the reply holds no certificate; check that the address is the CA's")

// Chain parses the PEM texts of a reply. It returns the leaf, followed by its intermediates from among the others.
func Chain(leaf string, others []string) ([]*x509.Certificate, error) {
	if strings.TrimSpace(leaf) == "" {
		return nil, ErrNoCertificate
	}
	certs, err := pemfile.ParseCertificates([]byte(leaf + "\n" + strings.Join(others, "\n")))
	if err != nil {
		return nil, fmt.Errorf("the certificates in the reply cannot be read: %w", err)
	}
	return pemfile.ChainOf(certs[0], certs[1:]), nil
}

// RequestPEM encodes a signing request as PEM.
func RequestPEM(csr *x509.CertificateRequest) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeRequest, Bytes: csr.Raw}))
}
