// Package pkcs takes the certificates out of PKCS #7 bundles and PKCS #12 stores.
//
// It returns them unparsed. The libraries for both forms refuse a whole file over one certificate that
// crypto/x509 does not like, such as a root from Active Directory. So this package opens the envelopes
// itself, and calls the libraries for streamed bundles, PKCS #12's own checksum, and its older ciphers.
package pkcs

import (
	"encoding/asn1"
	"errors"
	"fmt"
)

const (
	oidData          = "1.2.840.113549.1.7.1"
	oidSignedData    = "1.2.840.113549.1.7.2"
	oidEncryptedData = "1.2.840.113549.1.7.6"

	// maxElements limits any one list in a file.
	maxElements = 10000
)

// ErrUnread is wrapped by the error for a file that may be sound, and that OpenSSL may be able to convert.
var ErrUnread = errors.New("healthcert cannot read")

var errDamaged = errors.New("it is damaged or cut off; copy the file again")

// A contentInfo is PKCS #7's envelope, which PKCS #12 uses too.
type contentInfo struct {
	Type    asn1.ObjectIdentifier
	Content asn1.RawValue `asn1:"explicit,optional,tag:0"`
}

// unmarshal parses exactly one object.
func unmarshal[T any](der []byte, value *T) error {
	if rest, err := asn1.Unmarshal(der, value); err != nil || len(rest) > 0 {
		return errDamaged
	}
	return nil
}

// elements splits the content of a SEQUENCE or a SET.
func elements(content []byte) (list [][]byte, err error) {
	for len(content) > 0 {
		var element asn1.RawValue
		if content, err = asn1.Unmarshal(content, &element); err != nil {
			return nil, errDamaged
		} else if len(list) == maxElements {
			return nil, fmt.Errorf("it is over the limit of %d entries; check that it is the right file", maxElements)
		}
		list = append(list, element.FullBytes)
	}
	return list, nil
}

// sequenceOf parses a SEQUENCE OF T, of bounded length.
func sequenceOf[T any](der []byte) ([]T, error) {
	var sequence asn1.RawValue
	if err := unmarshal(der, &sequence); err != nil {
		return nil, err
	}
	list, err := elements(sequence.Bytes)
	values := make([]T, len(list))
	for i, element := range list {
		if err := unmarshal(element, &values[i]); err != nil {
			return nil, err
		}
	}
	return values, err
}

// isStreamed reports whether data starts with a SEQUENCE of no stated length, which DER forbids.
func isStreamed(data []byte) bool { return len(data) > 1 && data[1] == 0x80 }
