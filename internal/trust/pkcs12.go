package trust

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
)

const (
	oidKeyBag         = "1.2.840.113549.1.12.10.1.1"
	oidShroudedKeyBag = "1.2.840.113549.1.12.10.1.2"
	oidCertBag        = "1.2.840.113549.1.12.10.1.3"
	oidCRLBag         = "1.2.840.113549.1.12.10.1.4"
	oidSecretBag      = "1.2.840.113549.1.12.10.1.5"
	oidPBMAC1         = "1.2.840.113549.1.5.14"

	// maxParts limits the key derivations for one store. Real stores have one part or two.
	maxParts = 4
)

// errStoreHasKey is returned for a store that holds a private key or another secret.
var errStoreHasKey = errors.New("it holds a private key")

// A pfx is a store's outermost structure. Its content is a list of parts, and each part is a list of bags.
type pfx struct {
	Version int
	Content contentInfo
	MAC     mac `asn1:"optional"`
}

// A bag is one entry of a store, such as a certificate or a key.
type bag struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue `asn1:"explicit,tag:0"`
}

// A mac is a store's checksum, which is keyed by its password.
type mac struct {
	Digest struct {
		Algorithm pkix.AlgorithmIdentifier
		Value     []byte
	}
	Salt       []byte
	Iterations int `asn1:"optional,default:1"`
}

// readPKCS12 returns the certificates in a PKCS #12 store, as DER. It tries the empty password and
// then the given ones, and returns keyfile.ErrWrongPassword if none fits.
func readPKCS12(data []byte, passwords []string) ([][]byte, error) {
	store, err := parseStore(data)
	if cause, ok := errors.AsType[keyfile.UnsupportedError](err); ok {
		return nil, fmt.Errorf("%w, since it is %w", errUnsupported, cause)
	}
	if err != nil {
		return nil, err
	}
	for _, password := range slices.Concat([]string{""}, passwords) {
		if failsMAC(data, password) {
			continue
		}
		certs, err := store.certificates(password)
		if !errors.Is(err, keyfile.ErrWrongPassword) {
			return certs, err
		}
	}
	return nil, keyfile.ErrWrongPassword
}

// A lockedStore is as much of a store as can be read without its password.
type lockedStore struct {
	plainCerts     [][]byte
	encryptedParts []keyfile.Encrypted
}

// parseStore does all that needs no password. It refuses a store whose key derivations would cost too much.
// It also finds private keys, because tools encrypt the key itself and not the part around it.
func parseStore(data []byte) (lockedStore, error) {
	if isStreamed(data) {
		return lockedStore{}, errStreamed
	}
	var outer pfx
	if err := unmarshalOne(data, &outer); err != nil {
		return lockedStore{}, err
	}
	parts, err := unmarshalData[contentInfo](outer.Content)
	if err != nil {
		return lockedStore{}, err
	}
	if len(parts) > maxParts {
		return lockedStore{}, fmt.Errorf("%w, since it is over the limit of %d parts", errUnsupported, maxParts)
	}
	var store lockedStore
	for _, part := range parts {
		if err := store.addPart(part); err != nil {
			return lockedStore{}, err
		}
	}
	return store, outer.MAC.checkCost()
}

// unmarshalData parses the list in an envelope that is not encrypted.
func unmarshalData[T any](envelope contentInfo) ([]T, error) {
	var content []byte
	if err := unmarshalOne(envelope.Content.Bytes, &content); err != nil {
		return nil, err
	}
	return unmarshalList[T](content)
}

func (s *lockedStore) addPart(part contentInfo) error {
	switch part.Type.String() {
	case oidData:
		return s.addPlainPart(part)
	case oidEncryptedData:
		return s.addEncryptedPart(part)
	}
	return keyfile.UnsupportedError("a public key")
}

func (s *lockedStore) addPlainPart(part contentInfo) error {
	bags, err := unmarshalData[bag](part)
	if err != nil {
		return err
	}
	certs, err := certificatesIn(bags)
	s.plainCerts = append(s.plainCerts, certs...)
	return err
}

func (s *lockedStore) addEncryptedPart(part contentInfo) error {
	var data struct {
		Version int
		Content struct {
			Type       asn1.ObjectIdentifier
			Algorithm  pkix.AlgorithmIdentifier
			Ciphertext []byte `asn1:"tag:0"`
		}
	}
	if err := unmarshalOne(part.Content.Bytes, &data); err != nil {
		return err
	}
	encrypted, err := keyfile.ParseEncrypted(data.Content.Algorithm, data.Content.Ciphertext)
	if err != nil {
		return err
	}
	s.encryptedParts = append(s.encryptedParts, encrypted)
	return nil
}

// certificates returns all of the store's certificates, or keyfile.ErrWrongPassword.
func (s *lockedStore) certificates(password string) ([][]byte, error) {
	all := slices.Clone(s.plainCerts)
	for _, part := range s.encryptedParts {
		der, err := part.Decrypt(password)
		if err != nil {
			return nil, err
		}
		bags, err := unmarshalList[bag](der)
		if err != nil {
			return nil, err
		}
		certs, err := certificatesIn(bags)
		if err != nil {
			return nil, err
		}
		all = append(all, certs...)
	}
	return all, nil
}

func certificatesIn(bags []bag) ([][]byte, error) {
	var certs [][]byte
	for _, b := range bags {
		switch b.Type.String() {
		case oidKeyBag, oidShroudedKeyBag, oidSecretBag:
			return nil, errStoreHasKey
		case oidCRLBag:
			// A CRL takes no trust away, just as in a PEM file.
		case oidCertBag:
			var cert struct {
				Type asn1.ObjectIdentifier
				DER  []byte `asn1:"explicit,tag:0"`
			}
			if err := unmarshalOne(b.Value.Bytes, &cert); err != nil {
				return nil, err
			}
			certs = append(certs, cert.DER)
		default:
			return nil, fmt.Errorf("%w, since it has an entry of the type %s", errUnsupported, b.Type)
		}
	}
	return certs, nil
}

// checkCost refuses a checksum whose key derivation would take too long.
func (m mac) checkCost() error {
	algorithm := m.Digest.Algorithm
	if algorithm.Algorithm == nil {
		return nil // the store has no checksum
	}
	if algorithm.Algorithm.String() != oidPBMAC1 {
		return keyfile.CheckIterations(m.Iterations)
	}
	// The newer kind of checksum, from RFC 9579, keeps its count among the algorithm's parameters.
	var pbmac1 struct {
		KDF struct {
			Type       asn1.ObjectIdentifier
			Parameters struct {
				Salt       []byte
				Iterations int
				KeySize    int // without it, go-pkcs12 would not verify the checksum
			}
		}
	}
	if err := unmarshalOne(algorithm.Parameters.FullBytes, &pbmac1); err != nil {
		return err
	}
	return keyfile.CheckIterations(pbmac1.KDF.Parameters.Iterations)
}

// failsMAC reports whether the store has a checksum that go-pkcs12 knows, and the password does not fit it.
// The library verifies the checksum first, so its other errors do not matter.
func failsMAC(store []byte, password string) bool {
	_, err := pkcs12.DecodeTrustStore(store, password)
	return errors.Is(err, pkcs12.ErrIncorrectPassword)
}
