package trust

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"slices"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/test/rig"
)

var encoders = map[string]*pkcs12.Encoder{"AES": pkcs12.Modern2023, "PBMAC1": pkcs12.Modern2026}

func newStore(t testing.TB, encoder *pkcs12.Encoder, certs ...*x509.Certificate) []byte {
	t.Helper()
	data, err := encoder.EncodeTrustStore(certs, "secret")
	rig.Must(t, err)
	return data
}

func TestEachKeyDerivationIsBounded(t *testing.T) {
	t.Parallel()
	root := rig.NewCA(t).Leaf()
	// A count of this width can be overwritten with one over the limit.
	const usual, encoded, tooMany = 0x8000, "\x02\x03\x00\x80\x00", "\x02\x03\x4c\x4b\x41"
	for name, encoder := range encoders {
		t.Run(name, func(t *testing.T) {
			store := newStore(t, encoder.WithIterations(usual), root)
			certs, err := readPKCS12(store, []string{"secret"})
			rig.Must(t, err)
			rig.Equal(t, string(slices.Concat(certs...)), string(root.Raw))
			// One count is the cipher's, and one the checksum's.
			for _, at := range []int{bytes.Index(store, []byte(encoded)), bytes.LastIndex(store, []byte(encoded))} {
				costly := slices.Clone(store)
				copy(costly[at:], tooMany)
				_, err = readPKCS12(costly, []string{"secret"})
				rig.Fails(t, err, "5000001 iterations", "over the limit")
			}
		})
	}
}

// A legacy store is refused before its key derivation runs, whatever that would cost.
func TestALegacyStoreIsRefusedAtOnce(t *testing.T) {
	t.Parallel()
	for _, encoder := range []*pkcs12.Encoder{pkcs12.LegacyRC2, pkcs12.LegacyDES} {
		_, err := readPKCS12(newStore(t, encoder, rig.NewCA(t).Leaf()), []string{"secret"})
		rig.Fails(t, err, "the legacy scheme 1.2.840.113549.1.12.1.")
	}
}

func TestAChangedStoreFailsItsChecksum(t *testing.T) {
	t.Parallel()
	store := newStore(t, pkcs12.Modern2023, rig.NewCA(t).Leaf())
	_, err := readPKCS12(store, []string{"secret"})
	rig.Must(t, err)
	var parsed pfx
	rig.Must(t, unmarshalOne(store, &parsed))
	store[bytes.Index(store, parsed.MAC.Digest.Value)]++
	_, err = readPKCS12(store, []string{"secret"})
	rig.Equal(t, errors.Is(err, keyfile.ErrWrongPassword), true)
}

func TestSizesAreLimited(t *testing.T) {
	t.Parallel()
	must := func(der []byte, err error) []byte {
		rig.Must(t, err)
		return der
	}
	plain := func(content []byte) contentInfo {
		return contentInfo{asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}, asn1.RawValue{Class: asn1.ClassContextSpecific, IsCompound: true, Bytes: must(asn1.Marshal(content))}}
	}
	withParts := func(count int) error {
		parts := slices.Repeat([]contentInfo{plain([]byte{0x30, 0})}, count)
		_, err := readPKCS12(must(asn1.Marshal(pfx{Version: 3, Content: plain(must(asn1.Marshal(parts)))})), nil)
		return err
	}
	rig.Must(t, withParts(maxParts))
	rig.Fails(t, withParts(maxParts+1), "limit of 4 parts")

	_, err := splitElements(bytes.Repeat([]byte{0x30, 0}, maxElements))
	rig.Must(t, err)
	_, err = splitElements(bytes.Repeat([]byte{0x30, 0}, maxElements+1))
	rig.Fails(t, err, "limit of 10000 entries")

	_, err = readPKCS7([]byte(strings.Repeat("\x30\x80", 32<<10+1)))
	rig.Fails(t, err, "it is streamed")
}

func FuzzBundle(f *testing.F) {
	ca, openssl := rig.NewCA(f), rig.Peer(f, "openssl")
	f.Add([]byte(rig.Command(openssl, "crl2pkcs7", "-nocrl", "-outform", "DER", "-certfile", ca.CertFile).Must(f)))
	f.Add([]byte(rig.Command(openssl, "cms", "-sign", "-stream", "-nodetach", "-outform", "DER", "-in", ca.CertFile, "-signer", ca.CertFile, "-inkey", ca.KeyFile).Must(f)))
	f.Fuzz(func(t *testing.T, data []byte) {
		certs, err := readPKCS7(data)
		if err == nil && !bytes.Contains(data, slices.Concat(certs...)) {
			t.Fatal("it returned what is not in the bundle")
		}
	})
}

func FuzzStore(f *testing.F) {
	root := rig.NewCA(f).Leaf()
	for _, encoder := range encoders {
		f.Add(newStore(f, encoder.WithIterations(1), root))
	}
	open, err := pkcs12.Passwordless.EncodeTrustStore([]*x509.Certificate{root}, "")
	rig.Must(f, err)
	f.Add(open)
	f.Fuzz(func(t *testing.T, data []byte) {
		if certs, err := readPKCS12(data, []string{"secret"}); err == nil && len(slices.Concat(certs...)) > len(data) {
			t.Fatal("it returned more than the store holds")
		}
	})
}
