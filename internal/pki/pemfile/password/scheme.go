package password

import (
	"bytes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"

	"golang.org/x/crypto/scrypt"
)

const (
	// maxIterations is Java's limit too. It takes a few seconds.
	maxIterations = 5_000_000
	// maxScryptCost limits the product of N, r and p. That is 128 MiB, and eight times OpenSSL's default.
	maxScryptCost = 1 << 20
)

// ErrDamaged means that no password could fit.
var ErrDamaged = errors.New("its encryption is damaged; copy the file again")

// A Scheme is PBES2, of RFC 8018, with its parameters.
type Scheme struct {
	derive deriveFunc
	cipher blockCipher
	iv     []byte
}

type deriveFunc func(password string, size int) (key []byte, err error)

// ParseScheme returns an UnreadError or ErrDamaged for a scheme that Decrypt could not use.
func ParseScheme(algorithm pkix.AlgorithmIdentifier) (s Scheme, err error) {
	if algorithm.Algorithm.String() != oidPBES2 {
		return s, unknown(algorithm.Algorithm)
	}
	var params struct{ Derivation, Cipher pkix.AlgorithmIdentifier }
	if _, err := asn1.Unmarshal(algorithm.Parameters.FullBytes, &params); err != nil {
		return s, ErrDamaged
	}
	var known bool
	if s.cipher, known = ciphers[params.Cipher.Algorithm.String()]; !known {
		return s, unknown(params.Cipher.Algorithm)
	}
	s.iv = params.Cipher.Parameters.Bytes
	switch params.Derivation.Algorithm.String() {
	case oidPBKDF2:
		s.derive, err = parsePBKDF2(params.Derivation.Parameters.FullBytes)
	case oidScrypt:
		s.derive, err = parseScrypt(params.Derivation.Parameters.FullBytes)
	default:
		err = unknown(params.Derivation.Algorithm)
	}
	return s, err
}

// CheckIterations refuses a key derivation that would take too long.
func CheckIterations(count int) error {
	if count > maxIterations {
		return UnreadError(fmt.Sprintf("%d iterations, which is over the limit of %d", count, maxIterations))
	} else if count < 1 {
		return ErrDamaged
	}
	return nil
}

func parsePBKDF2(der []byte) (deriveFunc, error) {
	var p struct {
		Salt       []byte
		Iterations int
		KeySize    int                      `asn1:"optional"`
		HMAC       pkix.AlgorithmIdentifier `asn1:"optional"`
	}
	if _, err := asn1.Unmarshal(der, &p); err != nil {
		return nil, ErrDamaged
	}
	hash, known := hashes[p.HMAC.Algorithm.String()]
	if !known {
		return nil, unknown(p.HMAC.Algorithm)
	}
	return func(password string, size int) ([]byte, error) {
		return pbkdf2.Key(hash, password, p.Salt, p.Iterations, size)
	}, CheckIterations(p.Iterations)
}

func parseScrypt(der []byte) (deriveFunc, error) {
	var p struct {
		Salt    []byte
		N, R, P int
	}
	if _, err := asn1.Unmarshal(der, &p); err != nil || min(p.N, p.R, p.P) < 1 {
		return nil, ErrDamaged
	}
	if p.N > maxScryptCost/p.R/p.P {
		return nil, UnreadError(fmt.Sprintf("scrypt at N=%d, r=%d and p=%d, whose product is over the limit of %d", p.N, p.R, p.P, maxScryptCost))
	}
	return func(password string, size int) ([]byte, error) {
		return scrypt.Key([]byte(password), p.Salt, p.N, p.R, p.P, size)
	}, nil
}

// Decrypt returns the DER object in ciphertext, or ErrWrong.
func (s Scheme) Decrypt(ciphertext []byte, password string) ([]byte, error) {
	key, err := s.derive(password, s.cipher.keySize)
	if err != nil {
		return nil, ErrDamaged
	}
	block, err := s.cipher.new(key)
	if err != nil || len(s.iv) != block.BlockSize() || len(ciphertext) == 0 || len(ciphertext)%block.BlockSize() != 0 {
		return nil, ErrDamaged
	}
	padded := make([]byte, len(ciphertext))
	cipher.NewCBCDecrypter(block, s.iv).CryptBlocks(padded, ciphertext)
	padding := padded[len(padded)-1:]
	plain, ok := bytes.CutSuffix(padded, bytes.Repeat(padding, int(padding[0])))
	if !ok || !IsDER(plain) {
		return nil, ErrWrong
	}
	return plain, nil
}

// IsDER reports whether data is exactly one SEQUENCE. CBC has no check of its own, and this
// tells a wrong password from content that is of no use.
func IsDER(data []byte) bool {
	rest, err := asn1.Unmarshal(data, &struct{}{})
	return err == nil && len(rest) == 0
}
