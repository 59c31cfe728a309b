package trust

import (
	"crypto/x509"
	"encoding/asn1"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func encode(t testing.TB, tag int, compound bool, content ...[]byte) []byte {
	t.Helper()
	der, err := asn1.Marshal(asn1.RawValue{Tag: tag, IsCompound: compound, Bytes: slices.Concat(content...)})
	rig.Must(t, err)
	return der
}

func TestSubjectHashMatchesOpenSSL(t *testing.T) {
	t.Parallel()
	const cn, org, unit = 3, 10, 11
	field := func(id byte, tag int, value string) []byte {
		return encode(t, asn1.TagSequence, true, []byte{asn1.TagOID, 3, 0x55, 4, id}, encode(t, tag, tag == asn1.TagSequence, []byte(value)))
	}
	part := func(fields ...[]byte) []byte { return encode(t, asn1.TagSet, true, fields...) }
	utf8 := func(value string) []byte { return part(field(cn, asn1.TagUTF8String, value)) }
	subjects := map[string][]byte{
		"empty":           nil,
		"empty part":      slices.Concat(part(), utf8("a")),
		"empty value":     utf8(""),
		"only spaces":     utf8("   "),
		"case and spaces": utf8(" \t Mixed \r\n\v\f CASE  "),
		"not ASCII":       utf8("ÉCOLE İ K \u00a0\u2003 \u0085 日本 😀"),
		"NUL":             utf8("a\x00B"),
		"long":            utf8(strings.Repeat("Long  ", 60)),
		"printable":       part(field(cn, asn1.TagPrintableString, "A_b@C *")),
		"IA5":             part(field(cn, asn1.TagIA5String, "Root@Example.COM")),
		"T61":             part(field(cn, asn1.TagT61String, "M\xdcLLER \xa0 \x85")),
		"BMP":             part(field(cn, asn1.TagBMPString, "\x00A\x00 \x00 \x04\x16")),
		"universal":       part(field(cn, tagUniversalString, "\x00\x00\x00A\x00\x01\xf6\x00")),
		"numeric":         part(field(cn, asn1.TagNumericString, " 1  2 ")),
		"bit string":      part(field(45, asn1.TagBitString, "\x00AB")),
		"sequence":        part(field(16, asn1.TagSequence, "\x0c\x02AB")),
		"order changes":   part(field(org, asn1.TagUTF8String, "abc"), field(unit, asn1.TagUTF8String, "   z    ")),
		"unsorted":        part(field(unit, asn1.TagUTF8String, "b"), field(cn, asn1.TagUTF8String, "a")),
		"repeated":        slices.Concat(utf8("b"), utf8("a"), utf8("b")),
	}
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 15 {
		for range 1 + random.IntN(3) {
			var fields [][]byte
			for range 1 + random.IntN(3) {
				value := make([]byte, random.IntN(8))
				for j := range value {
					value[j] = "aZ \t\n.\xc9\xa0"[random.IntN(8)]
				}
				fields = append(fields, field(byte(cn+random.IntN(8)), asn1.TagT61String, string(value)))
			}
			subjects[fmt.Sprint("random ", i)] = append(subjects[fmt.Sprint("random ", i)], part(fields...)...)
		}
	}
	for name, parts := range subjects {
		t.Run(name, func(t *testing.T) {
			subject := encode(t, asn1.TagSequence, true, parts)
			openssl := rig.Command(rig.Peer(t, "openssl"), "x509", "-noout", "-subject_hash")
			openssl.Stdin = newCA(t, func(c *x509.Certificate) { c.RawSubject = subject }).pem()
			hash, err := subjectHash(subject)
			rig.Must(t, err)
			rig.Equal(t, fmt.Sprintf("%08x\n", hash), openssl.Must(t))
		})
	}

	for name, parts := range map[string][]byte{
		"bad UTF-8": utf8("\xff"),
		"half BMP":  part(field(cn, asn1.TagBMPString, "\x00A\x00")),
		"integer":   part(field(cn, asn1.TagInteger, "\x01")),
	} {
		t.Run("both refuse "+name, func(t *testing.T) {
			subject := encode(t, asn1.TagSequence, true, parts)
			openssl := rig.Command(rig.Peer(t, "openssl"), "x509", "-noout", "-subject_hash")
			openssl.Stdin = newCA(t, func(c *x509.Certificate) { c.RawSubject = subject }).pem()
			openssl.Exits(t, 1)
			_, err := subjectHash(subject)
			rig.Fails(t, err, "malformed name")
		})
	}
}
