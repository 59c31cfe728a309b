// Package keyfile reads a key that may be encrypted, and decrypts the parts of a PKCS #12 store.
// It is apart from pemfile so that healthgate and healthprobe link none of its libraries.
package keyfile

import (
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// ReadPair is pemfile.ReadPair with a password file, which may be "". passwordSetting is
// the flag or config key that names the password file, for the error when one is needed.
func ReadPair(certFile, keyFile, passwordFile, passwordSetting string) (pemfile.Pair, error) {
	pair, _, err := ReadCA(certFile, keyFile, passwordFile, passwordSetting)
	return pair, err
}

// ReadCA is ReadPair that also returns every certificate in certFile, roots included.
func ReadCA(certFile, keyFile, passwordFile, passwordSetting string) (pemfile.Pair, []*x509.Certificate, error) {
	// certFile may be a CA file, in which a certificate that Go cannot parse is only skipped.
	var roots pemfile.Roots
	parseCerts := func(data []byte) ([]*x509.Certificate, error) {
		var err error
		roots, err = pemfile.ParseRoots(certFile, data)
		return roots.Certs, err
	}
	parseKey := func(data []byte) (crypto.Signer, error) {
		block, err := pemfile.KeyBlock(data)
		if err != nil {
			return nil, err
		}
		key, err := block.Key()
		if !errors.Is(err, pemfile.ErrEncrypted) {
			return key, err
		}
		if passwordFile == "" {
			return nil, fmt.Errorf("%w; name a file that holds its password with %s", err, passwordSetting)
		}
		return decrypt(block, passwordFile)
	}
	pair, err := pemfile.ReadPairWith(readfile.Bytes, certFile, keyFile, parseCerts, parseKey)
	if errors.Is(err, pemfile.ErrMismatch) && len(roots.Skipped) > 0 {
		err = fmt.Errorf("%w, unless it belongs to one that was skipped: %w", err, roots.Skipped[0])
	}
	return pair, roots.Certs, err
}
