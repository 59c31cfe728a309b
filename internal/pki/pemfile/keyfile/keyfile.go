// Package keyfile makes keys, and reads signing requests and encrypted keys. It is
// apart from pemfile so that only healthcert links it, and the ciphers with it.
package keyfile

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"go.step.sm/crypto/pemutil"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// ReadPair is pemfile.ReadPair with a password file, which may be "". The hint
// is how the user would name that file, for the error when it is needed.
func ReadPair(certFile, keyFile, passwordFile, hint string) (pemfile.Pair, error) {
	// The certificate may be one of a CA file's many.
	parseCerts := func(data []byte) ([]*x509.Certificate, error) {
		roots, err := pemfile.ParseRoots(certFile, data)
		return roots.Certs, err
	}
	return pemfile.ReadPairWith(certFile, keyFile, parseCerts, func(data []byte) (crypto.Signer, error) {
		key, err := pemfile.ParseKey(data)
		switch {
		case !errors.Is(err, pemfile.ErrEncrypted):
			return key, err
		case passwordFile == "":
			return nil, fmt.Errorf("%w; name a file that holds its password with %s", err, hint)
		}
		return decrypt(data, passwordFile)
	})
}

func decrypt(data []byte, passwordFile string) (key crypto.Signer, err error) {
	password, err := readfile.Secret(passwordFile)
	if err != nil {
		return nil, err
	}
	block, err := pemfile.KeyBlock(data)
	if err != nil {
		return nil, err
	}
	// crypto/cipher panics on a ciphertext or IV of the wrong length, and pemutil passes them on unchecked.
	defer func() {
		if recover() != nil {
			key, err = nil, errors.New("the encrypted private key is damaged; copy the file again")
		}
	}()
	der, err := pemutil.DecryptPEMBlock(&block.Block, []byte(password))
	if err == nil {
		key, err = pemfile.ParseKey(pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeKey, Bytes: der}))
	}
	if err != nil {
		return nil, fmt.Errorf("the password in %s does not open the private key: %w", passwordFile, err)
	}
	return key, nil
}
