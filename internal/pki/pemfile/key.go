package pemfile

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"fmt"
)

// KeyTypes lists the types of key that are read, for messages.
const KeyTypes = "RSA, P-256, P-384, P-521 or Ed25519"

// ErrEncrypted is returned for a key that needs a password.
var ErrEncrypted = errors.New("the private key is encrypted")

// NewKey makes a P-256 key, the type that this module uses for everything.
func NewKey() (crypto.Signer, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("generating a key: %w", err)
	}
	return key, nil
}

// KeyBlock returns the first private key in data, still encoded.
func KeyBlock(data []byte) (Block, error) {
	for _, b := range Blocks(data) {
		if b.IsKey() {
			return b, b.Err
		}
		if err := b.keyForm(); err != nil {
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
	if spellsOutCurve(b.Bytes) {
		const command = "openssl pkey -ec_param_enc named_curve -in {in} -out {out}"
		return nil, formError("an EC key that spells out its curve's parameters", command)
	}
	return nil, b.errorf("cannot be parsed: it is not an %s key as PKCS#8, SEC 1 or PKCS#1; "+
		"make a key and a certificate of one of those types", KeyTypes)
}

// spellsOutCurve reports whether der is an EC key with its curve's parameters in place of the curve's name.
func spellsOutCurve(der []byte) bool {
	oidECKey := asn1.ObjectIdentifier{1, 2, 840, 10045, 2, 1}
	var pkcs8 struct {
		Version   int
		Algorithm pkix.AlgorithmIdentifier
	}
	if _, err := asn1.Unmarshal(der, &pkcs8); err == nil {
		return pkcs8.Algorithm.Algorithm.Equal(oidECKey) && pkcs8.Algorithm.Parameters.Tag == asn1.TagSequence
	}
	var sec1 struct {
		Version    int
		Key        []byte
		Parameters struct{} `asn1:"explicit,tag:0"` // matches any SEQUENCE, and no OID
	}
	_, err := asn1.Unmarshal(der, &sec1)
	return err == nil
}

// EncodeKey returns the key as PKCS#8 PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, fmt.Errorf("encoding a key: %w", err)
	}
	return pem.EncodeToMemory(&pem.Block{Type: TypeKey, Bytes: der}), nil
}
