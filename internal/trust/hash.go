package trust

import (
	"bytes"
	"crypto/sha1" //nolint:gosec // OpenSSL's file names, not a security check
	"encoding/asn1"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"unicode/utf8"
)

const tagUniversalString = 28

var errName = errors.New("malformed name")

type attribute struct {
	Type, Value asn1.RawValue
	// Extra is there only in a damaged name.
	Extra asn1.RawValue `asn1:"optional"`
}

// attributeSET is one part of a name. encoding/asn1 takes the suffix to mean
// SET OF, and sorts the members when it encodes them, as OpenSSL does.
type attributeSET []attribute

// subjectHash returns what "openssl x509 -subject_hash" prints for a name in
// DER: SHA-1 over its parts in canonical form, without the SEQUENCE around them.
func subjectHash(name []byte) (uint32, error) {
	var parts []attributeSET
	if _, err := asn1.Unmarshal(name, &parts); err != nil {
		return 0, errName
	}
	var canonical []byte
	parts = slices.DeleteFunc(parts, func(part attributeSET) bool { return len(part) == 0 })
	for _, part := range parts {
		for i, a := range part {
			value, err := canonicalValue(a.Value)
			if err != nil || oidString(a.Type) == "" || a.Extra.FullBytes != nil {
				return 0, errName
			}
			part[i].Value = value
		}
		encoded, err := asn1.Marshal(part)
		if err != nil {
			return 0, err
		}
		canonical = append(canonical, encoded...)
	}
	sum := sha1.Sum(canonical) //nolint:gosec // see the import
	return binary.LittleEndian.Uint32(sum[:]), nil
}

// canonicalValue turns text of any string type into UTF-8, with ASCII letters
// in lower case and ASCII white space trimmed and collapsed to single spaces.
func canonicalValue(v asn1.RawValue) (asn1.RawValue, error) {
	if v.Class != asn1.ClassUniversal || v.IsCompound != (v.Tag == asn1.TagSequence) {
		return v, errName
	}
	text, ok := v.Bytes, utf8.Valid(v.Bytes)
	switch v.Tag {
	case asn1.TagUTF8String:
		// The bytes are the text.
	case asn1.TagPrintableString, asn1.TagIA5String, asn1.TagT61String:
		text, ok = decodeFixed(v.Bytes, 1)
	case asn1.TagBMPString:
		text, ok = decodeFixed(v.Bytes, 2)
	case tagUniversalString:
		text, ok = decodeFixed(v.Bytes, 4)
	case asn1.TagBitString:
		_, err := asn1.Unmarshal(v.FullBytes, &asn1.BitString{})
		return v, err
	case asn1.TagNumericString, asn1.TagSequence:
		return v, nil
	default:
		ok = false // OpenSSL reads no other type in a name
	}
	if !ok {
		return v, errName
	}
	text = bytes.Join(bytes.FieldsFunc(text, isASCIISpace), []byte(" "))
	for i, c := range text {
		if 'A' <= c && c <= 'Z' {
			text[i] = c - 'A' + 'a'
		}
	}
	return asn1.RawValue{Tag: asn1.TagUTF8String, Bytes: text}, nil
}

func isASCIISpace(r rune) bool { return strings.ContainsRune(" \t\n\v\f\r", r) }

// decodeFixed reads big-endian code points of the given width.
func decodeFixed(data []byte, width int) (text []byte, ok bool) {
	for unit := range slices.Chunk(data, width) {
		var r rune
		for _, b := range unit {
			r = r<<8 | rune(b)
		}
		if len(unit) < width || !utf8.ValidRune(r) {
			return nil, false
		}
		text = utf8.AppendRune(text, r)
	}
	return text, true
}
