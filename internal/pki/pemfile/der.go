package pemfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"errors"
)

// derBlocks returns the objects in a DER file, labelled as PEM would label
// them, or nil if data is not DER.
func derBlocks(data []byte) []Block {
	// DER starts with a SEQUENCE, which is also the character "0". Text that
	// starts with it goes on with neither a long-form length nor an INTEGER.
	const sequence = 0x30
	if len(data) < 3 || data[0] != sequence || (data[1] < 0x81 || data[1] > 0x84) && data[2] != asn1.TagInteger {
		return nil
	}
	var blocks []Block
	for len(bytes.TrimSpace(data)) > 0 {
		var fields []asn1.RawValue
		rest, err := asn1.Unmarshal(data, &fields)
		if err != nil {
			b := Block{Block: pem.Block{Type: TypeCertificate}}
			b.Err = b.Errorf("is truncated: %w", errors.New("it ends early; copy the file again"))
			return append(blocks, b)
		}
		blocks = append(blocks, Block{Block: pem.Block{Type: derType(fields), Bytes: data[:len(data)-len(rest)]}})
		data = rest
	}
	return blocks
}

// derType tells the objects apart by the fields of their outer SEQUENCE.
func derType(fields []asn1.RawValue) string {
	const requestFields = 4 // a certificate's signed part has at least six
	if len(fields) < 2 {
		return TypeCertificate
	}
	var signed []asn1.RawValue
	if fields[0].Tag == asn1.TagInteger {
		return TypeKey
	} else if fields[1].Tag == asn1.TagOctetString {
		return TypeEncryptedKey
	} else if _, err := asn1.Unmarshal(fields[0].FullBytes, &signed); err == nil && len(signed) <= requestFields {
		return TypeRequest
	}
	return TypeCertificate
}
