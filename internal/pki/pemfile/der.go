package pemfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"errors"
	"slices"
)

// magicNumbers are the first bytes of the binary forms that are not DER.
var magicNumbers = []struct{ prefix, label string }{
	{"\xfe\xed\xfe\xed", TypeJKS},
	{"\xce\xce\xce\xce", TypeJCEKS},
	{"\x1e\xf1\xb5\xb0", typePVK},
	{"\x07\x02\x00\x00", typeMSBLOB},
	// A program that streams its output states no length.
	{"\x30\x80\x06", TypePKCS7},
	{"\x30\x80\x02\x01\x03", TypePKCS12},
}

// binaryBlocks returns the objects in a binary file, labelled as PEM would label
// them, or nil if data is in no binary form that is known.
func binaryBlocks(data []byte) []Block {
	for _, magic := range magicNumbers {
		if bytes.HasPrefix(data, []byte(magic.prefix)) {
			return []Block{{Block: pem.Block{Type: magic.label, Bytes: data}}}
		}
	}
	// DER starts with a SEQUENCE, which is also the character "0". Text that
	// starts with it goes on with no long-form length, INTEGER or OID.
	const sequence = 0x30
	if len(data) < 3 || data[0] != sequence || (data[1] < 0x81 || data[1] > 0x84) && data[2] != asn1.TagInteger && data[2] != asn1.TagOID {
		return nil
	}
	var blocks []Block
	for len(bytes.TrimSpace(data)) > 0 {
		if len(blocks) == maxBlocks {
			return append(blocks, tooManyBlocks())
		}
		var object asn1.RawValue
		rest, err := asn1.Unmarshal(data, &object)
		if err != nil || data[0] != sequence {
			b := Block{Block: pem.Block{Type: TypeCertificate}}
			b.Err = b.Errorf("is truncated: %w", errors.New("it ends early; copy the file again"))
			return append(blocks, b)
		}
		fields := firstFields(object)
		if last := len(blocks) - 1; last >= 0 && blocks[last].Type == TypeCertificate && areTrustSettings(fields) {
			blocks[last].Type, blocks[last].Bytes = TypeTrusted, slices.Concat(blocks[last].Bytes, object.FullBytes)
		} else {
			blocks = append(blocks, Block{Block: pem.Block{Type: derType(fields), Bytes: object.FullBytes}})
		}
		data = rest
	}
	return blocks
}

// firstFields returns the first fields of a SEQUENCE: enough to tell what it is, however many it has.
func firstFields(sequence asn1.RawValue) (fields []asn1.RawValue) {
	const enough = 6
	for rest := sequence.Bytes; len(fields) < enough; {
		var field asn1.RawValue
		var err error
		if rest, err = asn1.Unmarshal(rest, &field); err != nil {
			break
		}
		fields = append(fields, field)
	}
	return fields
}

// derType tells the objects apart by the fields of their outer SEQUENCE.
func derType(fields []asn1.RawValue) string {
	const requestFields, pkcs12Version = 4, "\x03" // a certificate's signed part has at least six fields
	if len(fields) < 2 {
		return TypeCertificate
	}
	switch first, signed := fields[0], firstFields(fields[0]); {
	case first.Tag == asn1.TagOID:
		return TypePKCS7
	case first.Tag == asn1.TagInteger && string(first.Bytes) == pkcs12Version:
		return TypePKCS12
	case first.Tag == asn1.TagInteger:
		return TypeKey
	case fields[1].Tag == asn1.TagOctetString:
		return TypeEncryptedKey
	case slices.ContainsFunc(signed, func(f asn1.RawValue) bool { return f.Tag == asn1.TagUTCTime || f.Tag == asn1.TagGeneralizedTime }):
		return TypeCRL
	case fields[1].Tag == asn1.TagBitString:
		return "PUBLIC KEY"
	case len(signed) > 1 && len(signed) <= requestFields && signed[0].Tag == asn1.TagInteger:
		return TypeRequest
	}
	return TypeCertificate
}

// areTrustSettings reports whether fields are what OpenSSL appends to a certificate in its
// trusted form. That starts with a list of trusted usages, a list of rejected ones, or an alias.
func areTrustSettings(fields []asn1.RawValue) bool {
	return len(fields) == 0 || fields[0].Tag == asn1.TagUTF8String ||
		fields[0].IsCompound && !slices.ContainsFunc(firstFields(fields[0]), func(f asn1.RawValue) bool { return f.Tag != asn1.TagOID })
}
