package pkcs

import (
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"strings"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/healthcert/healthcert/internal/pki/pemfile/password"
)

// legacySchemes are 3DES and RC2 with PKCS #12's own key derivation, as Java 8 and OpenSSL 1.1 write them.
var legacySchemes = []string{"1.2.840.113549.1.12.1.3", "1.2.840.113549.1.12.1.5", "1.2.840.113549.1.12.1.6"}

// parseLegacyPart leaves the decryption to go-pkcs12. That returns certificates which Java has not
// marked only from a store with a key, so it is handed a store of this part and a stand-in key.
func parseLegacyPart(part contentInfo, algorithm pkix.AlgorithmIdentifier) (lockedPart, error) {
	var params struct {
		Salt       []byte
		Iterations int
	}
	if err := unmarshal(algorithm.Parameters.FullBytes, &params); err != nil {
		return nil, err
	}
	return func(candidate string) (certs [][]byte, err error) {
		store, err := withStandInKey(part, candidate)
		if err != nil {
			return nil, err
		}
		// These two errors have no types.
		switch _, first, others, err := pkcs12.DecodeChain(store, candidate); {
		case err == nil:
			for _, cert := range append(others, first) {
				certs = append(certs, cert.Raw)
			}
			return certs, nil
		case strings.Contains(err.Error(), "exactly one key bag"):
			return nil, ErrKey
		case strings.HasPrefix(err.Error(), "x509: "):
			return nil, fmt.Errorf("%w, since it has an old cipher and a certificate that Go refuses (%w)", ErrUnread, err)
		}
		return nil, password.ErrWrong
	}, password.CheckIterations(params.Iterations)
}

// withStandInKey returns a store of a key of all zeros and then the part, with a checksum under the password.
func withStandInKey(part contentInfo, candidate string) ([]byte, error) {
	var errs []error
	keep := func(data []byte, err error) []byte { errs = append(errs, err); return data }
	explicit := func(der []byte) asn1.RawValue {
		return asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: der}
	}
	plain := func(content []byte) contentInfo {
		return contentInfo{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}, explicit(keep(asn1.Marshal(content)))}
	}
	key := keep(x509.MarshalPKCS8PrivateKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))))
	bags := keep(asn1.Marshal([]bag{{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 12, 10, 1, 1}, explicit(key)}}))
	content := keep(asn1.Marshal([]contentInfo{plain(bags), part}))

	var params pbmac1
	params.Derivation.Type = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 12} // PBKDF2
	params.HMAC.Algorithm = asn1.ObjectIdentifier{1, 2, 840, 113549, 2, 9}      // with SHA-256
	params.Derivation.Parameters.Iterations, params.Derivation.Parameters.KeySize = 1, sha256.Size
	params.Derivation.Parameters.HMAC = params.HMAC
	checksum := hmac.New(sha256.New, keep(pbkdf2.Key(sha256.New, candidate, nil, 1, sha256.Size)))
	checksum.Write(content)

	store := pfx{Version: 3, Content: plain(content)}
	store.MAC.Digest.Algorithm = pkix.AlgorithmIdentifier{Algorithm: oidPBMAC1, Parameters: asn1.RawValue{FullBytes: keep(asn1.Marshal(params))}}
	store.MAC.Digest.Value = checksum.Sum(nil)
	der := keep(asn1.Marshal(store))
	return der, errors.Join(errs...)
}
