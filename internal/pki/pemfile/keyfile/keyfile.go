// Package keyfile makes keys, and reads signing requests and encrypted keys. It is
// apart from pemfile so that only healthcert links it, and the ciphers with it.
package keyfile

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// ReadPair is pemfile.ReadPair with a password file, which may be "". The hint
// is how the user would name that file, for the error when it is needed.
func ReadPair(certFile, keyFile, passwordFile, hint string) (pemfile.Pair, error) {
	pair, _, err := ReadCA(certFile, keyFile, passwordFile, hint)
	return pair, err
}

// ReadCA is ReadPair that also returns every certificate in certFile, roots included.
func ReadCA(certFile, keyFile, passwordFile, hint string) (pemfile.Pair, []*x509.Certificate, error) {
	// The certificate may be one of a CA file's many.
	var roots pemfile.Roots
	parseCerts := func(data []byte) (_ []*x509.Certificate, err error) {
		roots, err = pemfile.ParseRoots(certFile, data)
		return roots.Certs, err
	}
	parseKey := func(data []byte) (crypto.Signer, error) {
		block, err := pemfile.KeyBlock(data)
		if err != nil {
			return nil, err
		}
		switch key, err := block.Key(); {
		case !errors.Is(err, pemfile.ErrEncrypted):
			return key, err
		case passwordFile == "":
			return nil, fmt.Errorf("%w; name a file that holds its password with %s", err, hint)
		}
		return decrypt(block, passwordFile)
	}
	pair, err := pemfile.ReadPairWith(readfile.Bytes, certFile, keyFile, parseCerts, parseKey)
	if errors.Is(err, pemfile.ErrMismatch) && len(roots.Skipped) > 0 {
		err = fmt.Errorf("%w, unless it belongs to one that was skipped: %w", err, roots.Skipped[0])
	}
	return pair, roots.Certs, err
}
