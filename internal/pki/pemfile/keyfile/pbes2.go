package keyfile

import (
	"bytes"
	"crypto/pbkdf2"
	"crypto/sha1" //nolint:gosec // only to read what others have written
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"hash"
	"math/bits"
	"slices"

	"github.com/youmark/pkcs8"
	"golang.org/x/crypto/scrypt"
)

const (
	// maxIterations is Java's limit too. That many iterations take a few seconds.
	maxIterations = 5_000_000
	// maxScryptCost limits the product of N, r and p. That is 128 MiB, and eight times OpenSSL's default.
	maxScryptCost = 1 << 20
)

var (
	oidPBES2  = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 13}
	oidPBKDF2 = pkcs8.PBKDF2Opts{}.OID()
	oidScrypt = pkcs8.ScryptOpts{}.OID()
)

var ciphers = []pkcs8.Cipher{pkcs8.AES128CBC, pkcs8.AES192CBC, pkcs8.AES256CBC, pkcs8.TripleDESCBC}

// hashes are the ones that PBKDF2 may use, by the OID of their HMAC.
var hashes = map[string]func() hash.Hash{
	"":                    sha1.New, // the default
	"1.2.840.113549.2.7":  sha1.New,
	"1.2.840.113549.2.8":  sha256.New224,
	"1.2.840.113549.2.9":  sha256.New,
	"1.2.840.113549.2.10": sha512.New384,
	"1.2.840.113549.2.11": sha512.New,
	"1.2.840.113549.2.12": sha512.New512_224,
	"1.2.840.113549.2.13": sha512.New512_256,
}

// The library's own PBKDF2 knows only SHA-1 and SHA-256.
func init() {
	pkcs8.RegisterKDF(oidPBKDF2, func() pkcs8.KDFParameters { return new(pbkdf2Params) })
}

// ErrWrongPassword means that the encryption is supported, and that the password does not fit.
var ErrWrongPassword = errors.New("wrong password")

var errDamaged = errors.New("its encryption is damaged; copy the file again")

// An UnsupportedError describes an encryption that is valid, but unknown or too costly.
// Its value completes the phrase "encrypted with".
type UnsupportedError string

func (e UnsupportedError) Error() string { return "encrypted with " + string(e) }

func unsupported(what string, id asn1.ObjectIdentifier) error {
	return UnsupportedError(fmt.Sprintf("the %s %s, which healthcert does not read", what, id))
}

// Encrypted is data under PBES2, the password-based encryption of RFC 8018.
type Encrypted struct {
	kdf            keyDerivation
	cipher         pkcs8.Cipher
	iv, ciphertext []byte
}

type keyDerivation interface {
	pkcs8.KDFParameters
	// check returns an error if the parameters are invalid or would cost too much.
	check() error
}

// ParseEncrypted checks everything that needs no password, and does no costly work. It must run before the
// library sees the data, because the library sets no limit on the cost, and panics on an IV or a ciphertext
// of the wrong size.
func ParseEncrypted(algorithm pkix.AlgorithmIdentifier, ciphertext []byte) (Encrypted, error) {
	if !algorithm.Algorithm.Equal(oidPBES2) {
		return Encrypted{}, unsupported("legacy scheme", algorithm.Algorithm)
	}
	var params struct{ KDF, Cipher pkix.AlgorithmIdentifier }
	if _, err := asn1.Unmarshal(algorithm.Parameters.FullBytes, &params); err != nil {
		return Encrypted{}, errDamaged
	}
	i := slices.IndexFunc(ciphers, func(c pkcs8.Cipher) bool { return c.OID().Equal(params.Cipher.Algorithm) })
	if i < 0 {
		return Encrypted{}, unsupported("cipher", params.Cipher.Algorithm)
	}
	kdf, err := parseKeyDerivation(params.KDF)
	if err != nil {
		return Encrypted{}, err
	}
	e := Encrypted{kdf: kdf, cipher: ciphers[i], ciphertext: ciphertext}
	if _, err := asn1.Unmarshal(params.Cipher.Parameters.FullBytes, &e.iv); err != nil {
		return Encrypted{}, errDamaged
	}
	blockSize := e.cipher.IVSize()
	if len(e.iv) != blockSize || len(ciphertext) == 0 || len(ciphertext)%blockSize != 0 {
		return Encrypted{}, errDamaged
	}
	return e, nil
}

func parseKeyDerivation(algorithm pkix.AlgorithmIdentifier) (keyDerivation, error) {
	var kdf keyDerivation
	switch {
	case algorithm.Algorithm.Equal(oidPBKDF2):
		kdf = new(pbkdf2Params)
	case algorithm.Algorithm.Equal(oidScrypt):
		kdf = new(scryptParams)
	default:
		return nil, unsupported("key derivation", algorithm.Algorithm)
	}
	if _, err := asn1.Unmarshal(algorithm.Parameters.FullBytes, kdf); err != nil {
		return nil, errDamaged
	}
	return kdf, kdf.check()
}

// Decrypt returns the DER object in the data, or ErrWrongPassword.
// It is for the parts of a PKCS #12 store, since the library decrypts only keys.
func (e Encrypted) Decrypt(password string) ([]byte, error) {
	key, err := e.kdf.DeriveKey([]byte(password), e.cipher.KeySize())
	if err != nil {
		return nil, errDamaged
	}
	padded, err := e.cipher.Decrypt(key, e.iv, e.ciphertext)
	if err != nil {
		return nil, errDamaged
	}
	lastByte := padded[len(padded)-1]
	padding := bytes.Repeat([]byte{lastByte}, int(lastByte))
	plain, isPadded := bytes.CutSuffix(padded, padding)
	if !isPadded || !isOneSequence(plain) {
		return nil, ErrWrongPassword
	}
	return plain, nil
}

// isOneSequence reports whether data is exactly one DER SEQUENCE.
// CBC has no integrity check, so this is how a wrong password shows.
func isOneSequence(data []byte) bool {
	rest, err := asn1.Unmarshal(data, &struct{}{})
	return err == nil && len(rest) == 0
}

// CheckIterations refuses a key derivation that would take too long.
func CheckIterations(count int) error {
	if count > maxIterations {
		return UnsupportedError(fmt.Sprintf("%d iterations, which is over the limit of %d", count, maxIterations))
	}
	if count < 1 {
		return errDamaged
	}
	return nil
}

type pbkdf2Params struct {
	Salt       []byte
	Iterations int
	KeySize    int                      `asn1:"optional"`
	HMAC       pkix.AlgorithmIdentifier `asn1:"optional"`
}

func (p pbkdf2Params) check() error {
	if _, err := p.hash(); err != nil {
		return err
	}
	return CheckIterations(p.Iterations)
}

func (p pbkdf2Params) hash() (func() hash.Hash, error) {
	newHash, known := hashes[p.HMAC.Algorithm.String()]
	if !known {
		return nil, unsupported("hash", p.HMAC.Algorithm)
	}
	return newHash, nil
}

// DeriveKey implements pkcs8.KDFParameters.
func (p pbkdf2Params) DeriveKey(password []byte, size int) ([]byte, error) {
	newHash, err := p.hash()
	if err != nil {
		return nil, err
	}
	return pbkdf2.Key(newHash, string(password), p.Salt, p.Iterations, size)
}

type scryptParams struct {
	Salt    []byte
	N, R, P int
}

func (p scryptParams) check() error {
	isPowerOfTwo := p.N > 1 && bits.OnesCount(uint(p.N)) == 1
	if !isPowerOfTwo || p.R < 1 || p.P < 1 {
		return errDamaged
	}
	if p.N > maxScryptCost/p.R/p.P { // dividing cannot overflow
		const format = "scrypt at N=%d, r=%d and p=%d, whose product is over the limit of %d"
		return UnsupportedError(fmt.Sprintf(format, p.N, p.R, p.P, maxScryptCost))
	}
	return nil
}

// DeriveKey implements pkcs8.KDFParameters.
func (p scryptParams) DeriveKey(password []byte, size int) ([]byte, error) {
	return scrypt.Key(password, p.Salt, p.N, p.R, p.P, size)
}
