package pkcs

import (
	"cmp"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"

	"github.com/healthcert/healthcert/internal/pki/pemfile/password"
)

const (
	oidKeyBag         = "1.2.840.113549.1.12.10.1.1"
	oidShroudedKeyBag = "1.2.840.113549.1.12.10.1.2"
	oidCertBag        = "1.2.840.113549.1.12.10.1.3"
	oidCRLBag         = "1.2.840.113549.1.12.10.1.4"
	oidSecretBag      = "1.2.840.113549.1.12.10.1.5"

	// maxParts limits the key derivations for one store. Real ones have one part or two.
	maxParts = 4
)

// ErrKey is returned for a store that holds a private key or another secret.
var ErrKey = errors.New("it holds a private key")

// A pfx is a store's outermost structure. Its content is a list of parts, each a list of bags.
type pfx struct {
	Version int
	Content contentInfo
	MAC     mac `asn1:"optional"`
}

type bag struct {
	Type  asn1.ObjectIdentifier
	Value asn1.RawValue `asn1:"explicit,tag:0"`
}

// Store returns the certificates in a PKCS #12 store, as DER. It tries the empty password and
// then the given ones, and returns password.ErrWrong if none fits.
func Store(data []byte, passwords []string) ([][]byte, error) {
	if isStreamed(data) {
		return nil, fmt.Errorf("%w, since it is streamed", ErrUnread)
	}
	var store pfx
	var content []byte
	if err := cmp.Or(unmarshal(data, &store), unmarshal(store.Content.Content.Bytes, &content)); err != nil {
		return nil, err
	}
	parts, err := sequenceOf[contentInfo](content)
	if err != nil {
		return nil, err
	} else if len(parts) > maxParts {
		return nil, fmt.Errorf("%w, since it is over the limit of %d parts", ErrUnread, maxParts)
	}
	certs, err := readParts(data, store.MAC, parts, append([]string{""}, passwords...))
	if unread, ok := errors.AsType[password.UnreadError](err); ok {
		err = fmt.Errorf("%w, since it is %w", ErrUnread, unread)
	}
	return certs, err
}

func readParts(data []byte, checksum mac, parts []contentInfo, passwords []string) (certs [][]byte, err error) {
	// Everything that needs no password comes first. That finds keys, since the part
	// around them is not encrypted, and it bounds the work that follows.
	var locked []lockedPart
	for _, part := range parts {
		var found [][]byte
		var open lockedPart
		if part.Type.String() == oidData {
			found, err = readPlainPart(part)
			certs = append(certs, found...)
		} else {
			open, err = parseLockedPart(part)
			locked = append(locked, open)
		}
		if err != nil {
			return nil, err
		}
	}
	if err := checksum.checkCost(); err != nil {
		return nil, err
	}
	for _, candidate := range passwords {
		if fitsMAC(data, candidate) {
			if found, err := openAll(locked, candidate); !errors.Is(err, password.ErrWrong) {
				return slices.Concat(certs, found), err
			}
		}
	}
	return nil, password.ErrWrong
}

func readPlainPart(part contentInfo) ([][]byte, error) {
	var bags []byte
	if err := unmarshal(part.Content.Bytes, &bags); err != nil {
		return nil, err
	}
	return certificatesIn(bags)
}

// A lockedPart returns the certificates in an encrypted part, or password.ErrWrong.
type lockedPart func(password string) ([][]byte, error)

func parseLockedPart(part contentInfo) (lockedPart, error) {
	var encrypted struct {
		Version int
		Content struct {
			Type       asn1.ObjectIdentifier
			Algorithm  pkix.AlgorithmIdentifier
			Ciphertext []byte `asn1:"tag:0"`
		}
	}
	if part.Type.String() != oidEncryptedData {
		return nil, password.UnreadError("a public key")
	} else if err := unmarshal(part.Content.Bytes, &encrypted); err != nil {
		return nil, err
	}
	if algorithm := encrypted.Content.Algorithm; slices.Contains(legacySchemes, algorithm.Algorithm.String()) {
		return parseLegacyPart(part, algorithm)
	}
	scheme, err := password.ParseScheme(encrypted.Content.Algorithm)
	return func(candidate string) ([][]byte, error) {
		bags, err := scheme.Decrypt(encrypted.Content.Ciphertext, candidate)
		if err != nil {
			return nil, err
		}
		return certificatesIn(bags)
	}, err
}

func openAll(locked []lockedPart, candidate string) (certs [][]byte, err error) {
	for _, open := range locked {
		found, err := open(candidate)
		if err != nil {
			return nil, err
		}
		certs = append(certs, found...)
	}
	return certs, nil
}

func certificatesIn(der []byte) (certs [][]byte, err error) {
	bags, err := sequenceOf[bag](der)
	for _, b := range bags {
		switch b.Type.String() {
		case oidKeyBag, oidShroudedKeyBag, oidSecretBag:
			return nil, ErrKey
		case oidCRLBag: // it takes no trust away, as in a PEM file
		case oidCertBag:
			var cert struct {
				Type asn1.ObjectIdentifier
				DER  []byte `asn1:"explicit,tag:0"`
			}
			if err := unmarshal(b.Value.Bytes, &cert); err != nil {
				return nil, err
			}
			certs = append(certs, cert.DER)
		default:
			return nil, fmt.Errorf("%w, since it has an entry of the type %s", ErrUnread, b.Type)
		}
	}
	return certs, err
}
