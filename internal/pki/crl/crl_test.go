package crl_test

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
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func asPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: der})
}

// store writes a copy as the renewer does.
func store(t *testing.T, dir, name string, der []byte, signer rig.Cert) string {
	t.Helper()
	return rig.Write(t, filepath.Join(dir, name+crl.CopySuffix), append(asPEM(der), pemfile.EncodeCertificates(signer.Leaf())...))
}

func setOf(t *testing.T, der []byte, signer rig.Cert) crl.Set {
	t.Helper()
	dir := rig.Dir(t)
	store(t, dir, "a", der, signer)
	set, err := crl.Set{}.Reload(dir)
	rig.Must(t, err)
	return set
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
		if lists, err := crl.Split(data); err != nil || len(lists) != 1 || !bytes.Equal(lists[0], der) {
			t.Errorf("%s: %d lists, %v", name, len(lists), err)
		}
	}
}

func TestWhatIsNoWholeCRLIsRefused(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	der := ca.CRL(t, 1, ca.Delegate(t, "lb-1"))
	read := func(data []byte) error {
		lists, err := crl.Split(data)
		if err == nil {
			_, err = crl.Verify(lists[0], ca.Chain)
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
	_, err := crl.Verify(sameName.CRL(t, 1), ca.Chain)
	rig.Fails(t, err, crl.ErrUnknownSigner.Error(), ca.Leaf().Subject.CommonName)
	list, err := crl.Verify(sameName.CRL(t, 1), slices.Concat(ca.Chain, sameName.Chain))
	rig.Must(t, err)
	rig.Equal(t, list.Signer, sameName.Leaf())
}

func TestACRLReachesOnlyWhatItsSignerIssued(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	own, other := ca.Delegate(t, "node-1"), ca.Delegate(t, "node-2")
	identity := own.Identity(t, rig.Name(t, "node-1", policy.Health))
	for name, c := range map[string]struct {
		signer, listed rig.Cert
		revoked        bool
	}{
		"the CA lists the delegate":           {ca, own, true},
		"the delegate lists its identity":     {own, identity, true},
		"the CA lists another delegate":       {ca, other, false},
		"the CA lists the identity":           {ca, identity, false},
		"the CA lists itself":                 {ca, ca, false},
		"another delegate lists the identity": {other, identity, false},
		"another delegate lists the delegate": {other, own, false},
	} {
		if err := setOf(t, c.signer.CRL(t, 1, c.listed), c.signer).Check(chainOf(identity, ca)); (err != nil) != c.revoked {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestEntriesThatRevokeNothingOfTheSigners(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	with := func(entry x509.RevocationListEntry) []byte {
		entry.SerialNumber, entry.RevocationTime = big.NewInt(7), time.Now()
		return ca.SignCRL(t, &x509.RevocationList{Number: big.NewInt(1), RevokedCertificateEntries: []x509.RevocationListEntry{entry}})
	}
	const keyCompromise, removeFromCRL = 1, 8
	rig.Equal(t, setOf(t, with(x509.RevocationListEntry{ReasonCode: keyCompromise}), ca).Lists(big.NewInt(7), ca.Leaf()), true)
	rig.Equal(t, setOf(t, with(x509.RevocationListEntry{ReasonCode: removeFromCRL}), ca).Lists(big.NewInt(7), ca.Leaf()), false)
	certificateIssuer := pkix.Extension{Id: asn1.ObjectIdentifier{2, 5, 29, 29}, Critical: true, Value: []byte{0x30, 0}}
	_, err := crl.Verify(with(x509.RevocationListEntry{ExtraExtensions: []pkix.Extension{certificateIssuer}}), ca.Chain)
	rig.Fails(t, err, "indirect")
}

func TestOpenSSLsCRLsAreRead(t *testing.T) {
	t.Parallel()
	for version, setting := range map[string]string{"Version 1": "", "Version 2": "crlnumber = number"} {
		ca, dir := rig.NewCA(t), rig.Dir(t)
		delegate := ca.Delegate(t, "lb-1")
		rig.Write(t, filepath.Join(dir, "index"), "")
		rig.Write(t, filepath.Join(dir, "number"), "0A\n")
		rig.Write(t, filepath.Join(dir, "ca.cnf"), "[ca]\ndefault_ca = own\n[own]\ndatabase = index\ndefault_md = sha256\ndefault_crl_days = 1\n"+setting+"\n")
		openssl := func(args ...string) rig.Cmd {
			return rig.Command(append([]string{rig.Peer(t, "openssl")}, args...)...).In(dir)
		}
		openssl("ca", "-config", "ca.cnf", "-cert", ca.CertFile, "-keyfile", ca.KeyFile, "-revoke", delegate.CertFile).Must(t)
		openssl("ca", "-config", "ca.cnf", "-cert", ca.CertFile, "-keyfile", ca.KeyFile, "-gencrl", "-out", "crl").Must(t)
		lists, err := crl.Split([]byte(openssl("crl", "-in", "crl", "-text").Exits(t, 0, version).Stdout))
		rig.Must(t, err)
		set := setOf(t, lists[0], ca)
		rig.Fails(t, set.Check(chainOf(delegate, ca)), "on its CA's CRL")
		rig.Equal(t, set[0].Number != nil, setting != "")
	}
}

func TestADamagedCopyStaysInForce(t *testing.T) {
	t.Parallel()
	ca, dir := rig.NewCA(t), rig.Dir(t)
	first, second := ca.Delegate(t, "lb-1"), ca.Delegate(t, "lb-2")
	path := store(t, dir, "a", ca.CRL(t, 1, first), ca)
	set, err := crl.Set{}.Reload(dir)
	rig.Must(t, err)

	store(t, dir, "a", rig.NewCA(t).CRL(t, 2), ca)
	store(t, dir, "b", ca.CRL(t, 1, second), ca)
	set, err = set.Reload(dir)
	rig.Fails(t, err, path, "damaged")
	rig.Fails(t, set.Check(chainOf(first, ca)))
	rig.Fails(t, set.Check(chainOf(second, ca)))

	rig.Must(t, os.Remove(path))
	set, err = set.Reload(dir)
	rig.Must(t, err)
	rig.Must(t, set.Check(chainOf(first, ca)))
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
		lists, _ := crl.Split(data)
		for _, der := range lists {
			if list, err := crl.Verify(der, ca.Chain); err == nil && !bytes.Contains(list.Raw, genuine.RawTBSRevocationList) {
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
		list, err := crl.Verify(signed, ca.Chain)
		if bytes.Equal(data, genuine.RawTBSRevocationList) {
			rig.Must(t, err)
		}
		if err == nil {
			rig.Equal(t, list.Compare(list.Edition), 0)
		}
	})
}
