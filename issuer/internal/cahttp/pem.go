package cahttp

import (
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// Chain returns the leaf of a reply, then those of the other PEM texts that are its intermediates.
func Chain(leaf string, others []string) ([]*x509.Certificate, error) {
	if strings.TrimSpace(leaf) == "" {
		return nil, errors.New("the reply holds no certificate; check that the address is the CA's")
	}
	certs, err := pemfile.ParseCertificates([]byte(leaf + "\n" + strings.Join(others, "\n")))
	if err != nil {
		return nil, fmt.Errorf("the certificates in the reply cannot be read: %w", err)
	}
	return pemfile.ChainOf(certs[0], certs[1:]), nil
}

// RequestPEM returns a signing request as both CAs take it.
func RequestPEM(csr *x509.CertificateRequest) string {
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: csr.Raw}))
}
