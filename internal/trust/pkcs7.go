package trust

import (
	"encoding/asn1"
	"errors"
	"fmt"
)

// This file and pkcs12.go take the certificates out of PKCS #7 bundles and PKCS #12 stores, and leave them unparsed.
// The libraries cannot do that job. Both refuse a whole file over one certificate that crypto/x509 dislikes, such as a
// root from Active Directory, and go-pkcs12 does not read what "openssl pkcs12 -export -nokeys" writes.

const (
	oidData          = "1.2.840.113549.1.7.1"
	oidSignedData    = "1.2.840.113549.1.7.2"
	oidEncryptedData = "1.2.840.113549.1.7.6"

	// maxElements limits any one list in a bundle or a store.
	maxElements = 10000
)

var (
	// errUnsupported is wrapped by the error for a file that may be valid, and that OpenSSL may be able to convert.
	errUnsupported = errors.New("healthcert cannot read")
	errStreamed    = fmt.Errorf("%w, since it is streamed, with no stated length", errUnsupported)
	errMalformed   = errors.New("it is damaged or cut off; copy the file again")
)

// A contentInfo is PKCS #7's envelope, which PKCS #12 uses too.
type contentInfo struct {
	Type    asn1.ObjectIdentifier
	Content asn1.RawValue `asn1:"explicit,optional,tag:0"`
}

// isPKCS7 reports whether der has the envelope of a PKCS #7 bundle.
func isPKCS7(der []byte) bool {
	var envelope contentInfo
	return unmarshalOne(der, &envelope) == nil && envelope.Type.String() == oidSignedData
}

// readPKCS7 returns the certificates in a PKCS #7 or CMS bundle, as DER.
func readPKCS7(data []byte) ([][]byte, error) {
	if isStreamed(data) {
		return nil, errStreamed
	}
	var envelope contentInfo
	if err := unmarshalOne(data, &envelope); err != nil {
		return nil, err
	}
	if envelope.Type.String() != oidSignedData {
		return nil, nil // such as an encrypted message
	}
	var signed struct {
		Version          int
		Digests, Content asn1.RawValue
		Certificates     asn1.RawValue `asn1:"optional,tag:0"`
	}
	if err := unmarshalOne(envelope.Content.Bytes, &signed); err != nil {
		return nil, err
	}
	return splitElements(signed.Certificates.Bytes)
}

// isStreamed reports whether data starts with a SEQUENCE of no stated length, which DER forbids.
func isStreamed(data []byte) bool {
	const indefiniteLength = 0x80
	return len(data) > 1 && data[1] == indefiniteLength
}

// unmarshalOne parses der, which must be exactly one object.
func unmarshalOne[T any](der []byte, value *T) error {
	rest, err := asn1.Unmarshal(der, value)
	if err != nil || len(rest) > 0 {
		return errMalformed
	}
	return nil
}

// splitElements splits the content of a SEQUENCE or a SET.
func splitElements(content []byte) ([][]byte, error) {
	var list [][]byte
	for len(content) > 0 {
		var element asn1.RawValue
		rest, err := asn1.Unmarshal(content, &element)
		if err != nil {
			return nil, errMalformed
		}
		if len(list) == maxElements {
			return nil, fmt.Errorf("it is over the limit of %d entries; check that it is the right file", maxElements)
		}
		list = append(list, element.FullBytes)
		content = rest
	}
	return list, nil
}

// unmarshalList parses a SEQUENCE OF T that has at most maxElements elements.
func unmarshalList[T any](der []byte) ([]T, error) {
	var sequence asn1.RawValue
	if err := unmarshalOne(der, &sequence); err != nil {
		return nil, err
	}
	elements, err := splitElements(sequence.Bytes)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(elements))
	for i, element := range elements {
		if err := unmarshalOne(element, &values[i]); err != nil {
			return nil, err
		}
	}
	return values, nil
}
