package pemfile

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
)

// NewKey makes a P-256 key, the kind that this module uses for everything.
func NewKey() (crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generating a key: %w", err)
	}
	return key, nil
}

// ReadRequest reads a certificate signing request and checks its signature.
func ReadRequest(path string) (*x509.CertificateRequest, error) {
	return Read(path, func(data []byte) (*x509.CertificateRequest, error) {
		for _, b := range Blocks(data) {
			if b.Err != nil {
				return nil, b.Err
			}
			if strings.HasSuffix(b.Type, TypeRequest) {
				csr, err := x509.ParseCertificateRequest(b.Bytes)
				if err != nil {
					return nil, b.Errorf("cannot be parsed: %w", err)
				}
				return csr, csr.CheckSignature()
			}
		}
		return nil, errors.New("it holds no certificate request in PEM or DER form")
	})
}
