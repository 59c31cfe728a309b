package pemfile

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
)

// TypeEncryptedKey labels a PKCS#8 key under a password.
const TypeEncryptedKey = "ENCRYPTED PRIVATE KEY"

// ErrEncrypted is returned for a key that needs a password.
var ErrEncrypted = errors.New("the private key is encrypted")

// KeyBlock returns the first private key in data, still encoded.
func KeyBlock(data []byte) (Block, error) {
	for _, b := range Blocks(data) {
		if b.IsKey() {
			return b, b.Err
		} else if err := b.keyForm(); err != nil {
			return b, err
		}
	}
	return Block{}, errors.New("it holds no private key in PEM or DER form")
}

// ParseKey returns the first private key in data: PKCS#8, SEC 1 or PKCS#1.
func ParseKey(data []byte) (crypto.Signer, error) {
	b, err := KeyBlock(data)
	if err != nil {
		return nil, err
	}
	return b.Key()
}

// Key parses a block that holds a private key.
func (b Block) Key() (crypto.Signer, error) {
	if b.Type == TypeEncryptedKey || b.Headers["DEK-Info"] != "" {
		return nil, ErrEncrypted
	}
	if key, err := x509.ParsePKCS8PrivateKey(b.Bytes); err == nil {
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	if key, err := x509.ParseECPrivateKey(b.Bytes); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(b.Bytes); err == nil {
		return key, nil
	}
	return nil, whyUnusable(b)
}

// EncodeKey returns the key as PKCS#8 PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encoding a key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: TypeKey, Bytes: der}), nil
}
