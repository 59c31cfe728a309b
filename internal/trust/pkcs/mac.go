package pkcs

import (
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/healthcert/healthcert/internal/pki/pemfile/password"
)

var oidPBMAC1 = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 5, 14}

// A mac is a store's checksum, which is keyed by its password.
type mac struct {
	Digest struct {
		Algorithm pkix.AlgorithmIdentifier
		Value     []byte
	}
	Salt       []byte
	Iterations int `asn1:"optional,default:1"`
}

// pbmac1 is the parameters of the newer kind of checksum, from RFC 9579.
type pbmac1 struct {
	Derivation struct {
		Type       asn1.ObjectIdentifier
		Parameters struct {
			Salt                []byte
			Iterations, KeySize int
			HMAC                pkix.AlgorithmIdentifier `asn1:"optional"`
		}
	}
	HMAC pkix.AlgorithmIdentifier
}

func (m mac) checkCost() error {
	switch algorithm := m.Digest.Algorithm; {
	case algorithm.Algorithm == nil:
		return nil
	case algorithm.Algorithm.Equal(oidPBMAC1):
		var params pbmac1
		if err := unmarshal(algorithm.Parameters.FullBytes, &params); err != nil {
			return err
		}
		return password.CheckIterations(params.Derivation.Parameters.Iterations)
	}
	return password.CheckIterations(m.Iterations)
}

// fitsMAC is false if the store has a checksum that the library knows, and the password does not fit it.
// The library checks that first, so what it makes of the rest does not matter.
func fitsMAC(store []byte, candidate string) bool {
	_, err := pkcs12.DecodeTrustStore(store, candidate)
	return !errors.Is(err, pkcs12.ErrIncorrectPassword)
}
