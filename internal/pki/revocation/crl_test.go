package revocation_test

import (
	"bytes"
	"crypto"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/pem"
	"math/big"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

func asPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: der})
}

func chainOf(leaf, root rig.Cert) []*x509.Certificate {
	return append(slices.Clone(leaf.Chain), root.Leaf())
}

func TestACRLIsReadHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	der := rig.NewCA(t).CRL(t, 1)
	forms := rig.Saved(string(asPEM(der)))
	forms["DER"], forms["DER from consul kv get"] = der, append(slices.Clone(der), '\n')
	forms["with text"] = append([]byte("Certificate Revocation List (CRL):\n  Version 2\n"), asPEM(der)...)
	for name, data := range forms {
		if lists, err := revocation.SplitCRLs(data); err != nil || len(lists) != 1 || !bytes.Equal(lists[0], der) {
			t.Errorf("%s: %d lists, %v", name, len(lists), err)
		}
	}
}

func TestJoinedFilesLoseNoCRLUnseen(t *testing.T) {
	t.Parallel()
	der := rig.NewCA(t).CRL(t, 1)
	forms := rig.Saved(string(asPEM(der)))
	forms["DER"] = der
	for name, other := range forms {
		for _, joined := range [][]byte{slices.Concat(asPEM(der), other), slices.Concat(other, asPEM(der))} {
			if lists, err := revocation.SplitCRLs(joined); err == nil && len(lists) != 2 {
				t.Errorf("beside %s, %d of 2 CRLs are read, with no error", name, len(lists))
			}
		}
	}
	_, err := revocation.SplitCRLs(slices.Concat(asPEM(der), asPEM(der)))
	rig.Must(t, err)
}

func TestWhatIsNoWholeCRLIsRefused(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	der := ca.CRL(t, 1, ca.Delegate(t, "lb-1"))
	read := func(data []byte) error {
		lists, err := revocation.SplitCRLs(data)
		if err == nil {
			_, err = revocation.VerifyCRL(lists[0], ca.Chain)
		}
		return err
	}
	rig.Must(t, read(der))
	for length := range len(der) {
		rig.Fails(t, read(der[:length]))
	}
	for i := range der {
		changed := slices.Clone(der)
		changed[i] ^= 1
		// The last bit of a signature's BIT STRING header only says how many bits are padding.
		if read(changed) == nil && !bytes.Equal(changed[i-2:i], []byte{asn1.TagBitString, der[i-1]}) {
			t.Errorf("a change to byte %d went unnoticed", i)
		}
	}
	rig.Fails(t, read(asPEM(der)[:200]), "cut off")
	rig.Fails(t, read([]byte(`[{"Key": "healthcert/crl"}]`)), "holds no CRL")
	rig.Fails(t, read(ca.Leaf().Raw), "not a CRL")
	rig.Must(t, read(bytes.Repeat(asPEM(der), 16)))
	rig.Fails(t, read(bytes.Repeat(asPEM(der), 17)), "limit is 16")
}

func TestOnlyTheSignersKeyVerifiesACRL(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	sameName := rig.NewCA(t, func(c *x509.Certificate) { c.Subject = ca.Leaf().Subject })
	_, err := revocation.VerifyCRL(sameName.CRL(t, 1), ca.Chain)
	rig.Fails(t, err, revocation.ErrUnknownSigner.Error(), ca.Leaf().Subject.CommonName)
	list, err := revocation.VerifyCRL(sameName.CRL(t, 1), slices.Concat(ca.Chain, sameName.Chain))
	rig.Must(t, err)
	rig.Equal(t, list.Signer, sameName.Leaf())
}

// cfssl writes the issuer's name anew, as PrintableString and without the attributes that Go has no field for.
func TestTheIssuersNameMayBeSpeltAnotherWay(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	openssl(t, dir, "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-keyout", "key.pem", "-out", "ca.pem", "-subj", "/CN=Agent CA/DC=corp/O=Example").Must(t)
	ca := rig.Load(t, filepath.Join(dir, "ca.pem"), filepath.Join(dir, "key.pem"))
	//nolint:staticcheck // cfssl calls this
	der, err := ca.Leaf().CreateCRL(rand.Reader, ca.Key, nil, time.Now(), time.Now())
	rig.Must(t, err)
	rig.Equal(t, bytes.Contains(der, ca.Leaf().RawSubject), false)
	_, err = revocation.VerifyCRL(der, ca.Chain)
	rig.Must(t, err)
}

func TestOnlyKnownCriticalExtensionsAreObeyed(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	verify := func(ofCRL, ofEntry []pkix.Extension) error {
		entry := x509.RevocationListEntry{SerialNumber: big.NewInt(7), RevocationTime: time.Now(), ExtraExtensions: ofEntry}
		_, err := revocation.VerifyCRL(ca.SignCRL(t, &x509.RevocationList{
			Number: big.NewInt(1), ExtraExtensions: ofCRL, RevokedCertificateEntries: []x509.RevocationListEntry{entry},
		}), ca.Chain)
		return err
	}
	extension := func(critical bool, id ...int) []pkix.Extension {
		return []pkix.Extension{{Id: id, Critical: critical, Value: []byte{0x30, 0}}}
	}
	rig.Must(t, verify(extension(true, 2, 5, 29, 28), extension(true, 2, 5, 29, 24)))
	rig.Must(t, verify(extension(false, 1, 2, 3), extension(false, 1, 2, 3)))
	rig.Fails(t, verify(extension(true, 1, 2, 3), nil), "critical extension 1.2.3")
	rig.Fails(t, verify(nil, extension(true, 1, 2, 3)), "critical extension 1.2.3")
	rig.Fails(t, verify(nil, extension(true, 2, 5, 29, 29)), "indirect")

	large := []pkix.Extension{{Id: []int{1, 2, 3}, Value: make([]byte, 64<<10)}}
	rig.Fails(t, verify(large, nil), "limit of 64 KiB")
	rig.Fails(t, verify(nil, large), "limit of 64 KiB")
}

func openssl(t *testing.T, dir string, args ...string) rig.Cmd {
	t.Helper()
	return rig.Command(append([]string{rig.Peer(t, "openssl")}, args...)...).In(dir)
}

// opensslCRL has "openssl ca" revoke a certificate, and returns its CRL with the text before it.
func opensslCRL(t *testing.T, ca, revoked rig.Cert, settings string) []byte {
	t.Helper()
	dir := rig.Dir(t)
	rig.Write(t, filepath.Join(dir, "index"), "")
	rig.Write(t, filepath.Join(dir, "number"), "0A\n")
	rig.Write(t, filepath.Join(dir, "ca.cnf"),
		"[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\ndefault_crl_days = 1\n"+settings+"\n")
	asCA := []string{"ca", "-config", "ca.cnf", "-cert", ca.CertFile, "-keyfile", ca.KeyFile}
	openssl(t, dir, slices.Concat(asCA, []string{"-revoke", revoked.CertFile})...).Must(t)
	openssl(t, dir, slices.Concat(asCA, []string{"-gencrl", "-out", "crl"})...).Must(t)
	lists, err := revocation.SplitCRLs([]byte(openssl(t, dir, "crl", "-in", "crl", "-text").Must(t)))
	rig.Must(t, err)
	return lists[0]
}

func TestOpenSSLsCRLsAreRead(t *testing.T) {
	t.Parallel()
	const delta = "crlnumber = number\ncrl_extensions = delta\n[delta]\n2.5.29.27 = critical,ASN1:INTEGER:9"
	for settings, want := range map[string]string{"": "CRL of", "crlnumber = number": "CRL number 10 of", delta: "delta CRL"} {
		ca := rig.NewCA(t)
		delegate := ca.Delegate(t, "lb-1")
		der := opensslCRL(t, ca, delegate, settings)
		list, err := revocation.VerifyCRL(der, ca.Chain)
		rig.Must(t, err)
		rig.Contains(t, list.String(), want)
		rig.Fails(t, storeOf(t, der, ca).Check(chainOf(delegate, ca)), "on its CA's CRL")
	}
}

func TestAnAlgorithmThatGoLacksIsNamed(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	for digest, want := range map[string]string{"sha224": "ecdsa-with-SHA224", "sha3-256": "ecdsa_with_SHA3-256"} {
		_, err := revocation.VerifyCRL(opensslCRL(t, ca, ca.Delegate(t, "lb-1"), "default_md = "+digest), ca.Chain)
		rig.Fails(t, err, want, "SHA-256")
	}
}

// FuzzCRL also signs what the fuzzer makes, or nothing would get past the signature.
func FuzzCRL(f *testing.F) {
	ca := rig.NewCA(f)
	der := ca.CRL(f, 3, ca.Delegate(f, "lb-1"))
	genuine, err := x509.ParseRevocationList(der)
	rig.Must(f, err)
	f.Add(der)
	f.Add(asPEM(der))
	f.Add(genuine.RawTBSRevocationList)
	f.Fuzz(func(t *testing.T, data []byte) {
		lists, _ := revocation.SplitCRLs(data)
		for _, der := range lists {
			if _, err := revocation.VerifyCRL(der, ca.Chain); err == nil && !bytes.Contains(der, genuine.RawTBSRevocationList) {
				t.Fatalf("a CRL that the CA did not sign verifies: %x", der)
			}
		}
		digest := sha256.Sum256(data)
		signature, err := ca.Key.Sign(rand.Reader, digest[:], crypto.SHA256)
		rig.Must(t, err)
		ecdsaWithSHA256 := pkix.AlgorithmIdentifier{Algorithm: asn1.ObjectIdentifier{1, 2, 840, 10045, 4, 3, 2}}
		signed, err := asn1.Marshal(struct {
			Signed    asn1.RawValue
			Algorithm pkix.AlgorithmIdentifier
			Signature asn1.BitString
		}{asn1.RawValue{FullBytes: data}, ecdsaWithSHA256, asn1.BitString{Bytes: signature, BitLength: 8 * len(signature)}})
		rig.Must(t, err)
		list, err := revocation.VerifyCRL(signed, ca.Chain)
		if bytes.Equal(data, genuine.RawTBSRevocationList) {
			rig.Must(t, err)
		}
		if err == nil {
			rig.Equal(t, list.Compare(list.Edition), 0)
			for _, serial := range list.Serials {
				_, err := revocation.ParseSerial(string(serial))
				rig.Must(t, err)
			}
		}
	})
}
