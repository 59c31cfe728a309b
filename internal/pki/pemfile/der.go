package pemfile

import (
	"bytes"
	"encoding/asn1"
	"encoding/pem"
	"slices"
)

// derSequence is the first byte of a SEQUENCE, and so of every DER object that is read here.
const derSequence = 0x30

// magicNumbers are the first bytes of the binary forms that are not DER.
var magicNumbers = []struct{ prefix, label string }{
	{"\xfe\xed\xfe\xed", TypeJKS},
	{"\xce\xce\xce\xce", TypeJCEKS},
	{"\x1e\xf1\xb5\xb0", typePVK},
	{"\x07\x02\x00\x00", typeMSBLOB},
	// These two are BER with no stated length, from a program that streams its output.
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
	if !startsAsDER(data) {
		return nil
	}
	return derBlocks(data)
}

// startsAsDER tells DER from text. A SEQUENCE's first byte is also the character "0", so the next two bytes decide.
func startsAsDER(data []byte) bool {
	if len(data) < 3 || data[0] != derSequence {
		return false
	}
	hasLongLength := 0x81 <= data[1] && data[1] <= 0x84
	return hasLongLength || data[2] == asn1.TagInteger || data[2] == asn1.TagOID
}

// derBlocks splits a file of DER objects that follow one another.
func derBlocks(data []byte) []Block {
	var blocks []Block
	for len(bytes.TrimSpace(data)) > 0 {
		if len(blocks) == maxBlocks {
			return append(blocks, tooManyBlocks())
		}
		var object asn1.RawValue
		rest, err := asn1.Unmarshal(data, &object)
		if err != nil || data[0] != derSequence {
			return append(blocks, truncatedBlock(TypeCertificate, 0, "it ends early"))
		}
		fields := firstFields(object)
		last := len(blocks) - 1
		followsCertificate := last >= 0 && blocks[last].Type == TypeCertificate
		if followsCertificate && areTrustSettings(fields) {
			blocks[last].Type = TypeTrusted
			blocks[last].Bytes = slices.Concat(blocks[last].Bytes, object.FullBytes)
		} else {
			blocks = append(blocks, Block{Block: pem.Block{Type: derType(fields), Bytes: object.FullBytes}})
		}
		data = rest
	}
	return blocks
}

// firstFields returns the first few fields of a SEQUENCE, which are enough to tell what the SEQUENCE is.
func firstFields(sequence asn1.RawValue) []asn1.RawValue {
	const enough = 6
	var fields []asn1.RawValue
	content := sequence.Bytes
	for len(fields) < enough {
		var field asn1.RawValue
		rest, err := asn1.Unmarshal(content, &field)
		if err != nil {
			break
		}
		fields = append(fields, field)
		content = rest
	}
	return fields
}

// derType tells the objects apart by the fields of their outer SEQUENCE.
func derType(fields []asn1.RawValue) string {
	const (
		pkcs12Version = "\x03"
		// A request's signed part has at most this many fields. A certificate's has at least six.
		maxRequestFields = 4
	)
	if len(fields) < 2 {
		return TypeCertificate
	}
	first, second := fields[0], fields[1]
	signed := firstFields(first)
	switch {
	case first.Tag == asn1.TagOID:
		return TypePKCS7
	case first.Tag == asn1.TagInteger && string(first.Bytes) == pkcs12Version:
		return TypePKCS12
	case first.Tag == asn1.TagInteger:
		return TypeKey
	case second.Tag == asn1.TagOctetString:
		return TypeEncryptedKey
	case slices.ContainsFunc(signed, isTime): // a certificate's times are one level deeper
		return TypeCRL
	case second.Tag == asn1.TagBitString:
		return "PUBLIC KEY"
	case len(signed) > 1 && len(signed) <= maxRequestFields && signed[0].Tag == asn1.TagInteger:
		return TypeRequest
	}
	return TypeCertificate
}

func isTime(field asn1.RawValue) bool {
	return field.Tag == asn1.TagUTCTime || field.Tag == asn1.TagGeneralizedTime
}

// areTrustSettings reports whether fields are what OpenSSL appends to a certificate in its trusted form.
// Those settings are empty, or start with an alias or with a list of trusted or rejected usages.
func areTrustSettings(fields []asn1.RawValue) bool {
	if len(fields) == 0 {
		return true
	}
	isAlias := fields[0].Tag == asn1.TagUTF8String
	return isAlias || isListOfOIDs(fields[0])
}

func isListOfOIDs(list asn1.RawValue) bool {
	for _, field := range firstFields(list) {
		if field.Tag != asn1.TagOID {
			return false
		}
	}
	return list.IsCompound
}
