package pkcs

import (
	"encoding/asn1"
	"fmt"

	"github.com/smallstep/pkcs7"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// maxStreamed is small because the library's time grows with the square of the nesting. It holds about 40 certificates.
const maxStreamed readfile.Limit = 64 << 10

// IsBundle reports whether der has the envelope of a PKCS #7 bundle.
func IsBundle(der []byte) bool {
	var envelope contentInfo
	return unmarshal(der, &envelope) == nil && envelope.Type.String() == oidSignedData
}

// Bundle returns the certificates in a PKCS #7 or CMS bundle, as DER.
func Bundle(data []byte) ([][]byte, error) {
	if isStreamed(data) {
		return streamedBundle(data)
	}
	var envelope contentInfo
	if err := unmarshal(data, &envelope); err != nil {
		return nil, err
	} else if envelope.Type.String() != oidSignedData {
		return nil, nil // an encrypted message, say
	}
	var signed struct {
		Version          int
		Digests, Content asn1.RawValue
		Certificates     asn1.RawValue `asn1:"optional,tag:0"`
	}
	if err := unmarshal(envelope.Content.Bytes, &signed); err != nil {
		return nil, err
	}
	return elements(signed.Certificates.Bytes)
}

func streamedBundle(data []byte) (certs [][]byte, err error) {
	if readfile.Limit(len(data)) > maxStreamed {
		return nil, fmt.Errorf("%w, since it is streamed and over the limit of %s", ErrUnread, maxStreamed)
	}
	bundle, err := pkcs7.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%w (%w)", ErrUnread, err)
	}
	for _, cert := range bundle.Certificates {
		certs = append(certs, cert.Raw)
	}
	return certs, nil
}
