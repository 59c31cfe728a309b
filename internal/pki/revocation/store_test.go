package revocation_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"fmt"
	"math/big"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func edit(t *testing.T, dir string, change func(*revocation.Editor) error) error {
	t.Helper()
	editor, err := revocation.Edit(t.Context(), dir)
	rig.Must(t, err)
	defer editor.Close()
	return change(editor)
}

// add stores a CRL as the renewer does.
func add(t *testing.T, dir string, der []byte, signer rig.Cert) error {
	t.Helper()
	list, err := revocation.VerifyCRL(der, signer.Chain[:1])
	rig.Must(t, err)
	return edit(t, dir, func(e *revocation.Editor) error {
		_, err := e.Add(list)
		return err
	})
}

func read(t *testing.T, dir string) revocation.Store {
	t.Helper()
	store, err := revocation.ReadStore(dir)
	rig.Must(t, err)
	return store
}

func storeOf(t *testing.T, der []byte, signer rig.Cert) revocation.Store {
	t.Helper()
	dir := rig.Dir(t)
	rig.Must(t, add(t, dir, der, signer))
	return read(t, dir)
}

func listing(t *testing.T, ca rig.Cert, entries ...x509.RevocationListEntry) []byte {
	t.Helper()
	for i := range entries {
		entries[i].RevocationTime = time.Now()
	}
	return ca.SignCRL(t, &x509.RevocationList{Number: big.NewInt(1), RevokedCertificateEntries: entries})
}

func TestAnEntryReachesOnlyWhatIsBelowItsSigner(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	own, other := ca.Delegate(t, "node-1"), ca.Delegate(t, "node-2")
	withBits := func(bits uint) rig.Cert {
		serial := new(big.Int).Lsh(big.NewInt(1), bits-1)
		return own.Identity(t, rig.Name(t, "node-1", policy.Health), func(c *x509.Certificate) { c.SerialNumber = serial })
	}
	short, long := withBits(64), withBits(65)
	for name, c := range map[string]struct {
		signer, listed, presented rig.Cert
		revoked                   bool
	}{
		"the CA lists the delegate":           {ca, own, long, true},
		"the delegate lists its identity":     {own, short, short, true},
		"the CA lists a long serial":          {ca, long, long, true},
		"the CA lists a short serial":         {ca, short, short, false},
		"the CA lists another identity":       {ca, long, short, false},
		"the CA lists another delegate":       {ca, other, long, false},
		"the CA lists itself":                 {ca, ca, long, false},
		"the delegate lists itself":           {own, own, long, false},
		"the delegate lists the CA":           {own, ca, long, false},
		"another delegate lists the identity": {other, long, long, false},
		"another delegate lists the delegate": {other, own, long, false},
	} {
		store := storeOf(t, c.signer.CRL(t, 1, c.listed), c.signer)
		// The chain ends early if the delegate is a trusted CA too.
		for _, chain := range [][]*x509.Certificate{chainOf(c.presented, ca), c.presented.Chain} {
			if err := store.Check(chain); (err != nil) != c.revoked {
				t.Errorf("%s, in a chain of %d: %v", name, len(chain), err)
			}
		}
	}
}

func TestWhichEntriesCount(t *testing.T) {
	t.Parallel()
	ca, dir := rig.NewCA(t), rig.Dir(t)
	const hold, removeFromCRL = 6, 8
	held, released, huge := big.NewInt(1), big.NewInt(2), new(big.Int).Lsh(big.NewInt(1), 1<<16)
	rig.Must(t, add(t, dir, listing(t, ca,
		x509.RevocationListEntry{SerialNumber: held, ReasonCode: hold},
		x509.RevocationListEntry{SerialNumber: held},
		x509.RevocationListEntry{SerialNumber: huge}), ca))
	negative, err := revocation.VerifyCRL(listing(t, ca, x509.RevocationListEntry{SerialNumber: big.NewInt(-2)}), ca.Chain)
	rig.Must(t, err)
	rig.Equal(t, len(negative.Serials), 0)
	rig.Must(t, add(t, dir, listing(t, ca,
		x509.RevocationListEntry{SerialNumber: held, ReasonCode: removeFromCRL},
		x509.RevocationListEntry{SerialNumber: released, ReasonCode: removeFromCRL}), ca))
	store := read(t, dir)
	rig.Equal(t, store.Len(), 2)
	rig.Equal(t, store.HasRevoked(held, ca.Leaf()), true)
	rig.Equal(t, store.HasRevoked(huge, ca.Leaf()), true)
	rig.Equal(t, store.HasRevoked(released, ca.Leaf()), false)
	rig.Equal(t, len(rig.Read(t, store.Signers()[0].Path)) < 2000, true)
}

func TestASignerHasALimitedNumberOfEntries(t *testing.T) {
	t.Parallel()
	ca, dir := rig.NewCA(t), rig.Dir(t)
	first, second, third := ca.Delegate(t, "lb-1"), ca.Delegate(t, "lb-2"), ca.Delegate(t, "lb-3")
	rig.Must(t, add(t, dir, ca.CRL(t, 1), ca))
	// Repairing a file is the quick way to one that is nearly full.
	var serials strings.Builder
	for i := range revocation.MaxEntries - 2 {
		fmt.Fprintf(&serials, "%06x\n", 1<<20+i)
	}
	rig.Write(t, read(t, dir).Signers()[0].Path, serials.String())
	rig.Must(t, add(t, dir, ca.CRL(t, 2, first), ca))
	rig.Fails(t, add(t, dir, ca.CRL(t, 3, first, second, third), ca), "limit of 500000, and 1 entries are left out")
	rig.Must(t, add(t, dir, first.CRL(t, 1, third), first)) // another signer has room of its own
	store := read(t, dir)
	rig.Equal(t, store.Len(), revocation.MaxEntries+1)
	rig.Fails(t, store.Check(chainOf(first, ca)))
}

func TestDamageLiftsNothing(t *testing.T) {
	t.Parallel()
	ca, otherCA, dir := rig.NewCA(t), rig.NewCA(t), rig.Dir(t)
	first, second, innocent := ca.Delegate(t, "lb-1"), ca.Delegate(t, "lb-2"), ca.Delegate(t, "lb-3")
	rig.Must(t, add(t, dir, ca.CRL(t, 1, first), ca))
	running := read(t, dir)
	path := running.Signers()[0].Path
	whole := rig.Read(t, path)
	for length := range len(whole) {
		rig.Must(t, os.WriteFile(path, []byte(whole[:length]), 0o600))
		reloaded, err := running.Reload(dir)
		rig.Fails(t, err, path, "damaged")
		rig.Fails(t, reloaded.Check(chainOf(first, ca)))
		rig.Must(t, reloaded.CheckComplete(chainOf(innocent, ca)))

		restarted, _ := revocation.ReadStore(dir)
		rig.Fails(t, restarted.CheckComplete(chainOf(innocent, ca)), "damaged")
		rig.Must(t, restarted.CheckComplete(chainOf(otherCA.Delegate(t, "lb-1"), otherCA)))
		rig.Equal(t, restarted.Len() == 0 || restarted.HasRevoked(first.Leaf().SerialNumber, ca.Leaf()), true)
	}
	salvaged, _ := revocation.ReadStore(dir)
	for _, store := range []revocation.Store{running, salvaged} {
		moved, err := store.Reload(filepath.Join(dir, "elsewhere"))
		rig.Fails(t, err, "no such file")
		rig.Fails(t, moved.Check(chainOf(first, ca)))
	}

	rig.Must(t, add(t, dir, ca.CRL(t, 2, second), ca))
	repaired := read(t, dir)
	rig.Fails(t, repaired.Check(chainOf(first, ca)))
	rig.Fails(t, repaired.Check(chainOf(second, ca)))
	rig.Must(t, repaired.Check(chainOf(innocent, ca)))
}

// writeCopy stores a CRL as format 2 did. test/compat uses that release itself.
func writeCopy(t *testing.T, dir, name string, der []byte, signer rig.Cert) {
	t.Helper()
	rig.Write(t, filepath.Join(dir, name+".pem"), slices.Concat(asPEM(der), pemfile.EncodeCertificates(signer.Leaf())))
}

func TestCopiesAreObeyedBeforeDuringAndAfterTheirMigration(t *testing.T) {
	t.Parallel()
	ca, dir := rig.NewCA(t), rig.Dir(t)
	first, second, late, innocent := ca.Delegate(t, "lb-1"), ca.Delegate(t, "lb-2"), ca.Delegate(t, "lb-3"), ca.Delegate(t, "lb-4")
	refused := func() string {
		store := read(t, dir)
		var verdicts []bool
		for _, delegate := range []rig.Cert{first, second, late, innocent} {
			verdicts = append(verdicts, store.Check(chainOf(delegate, ca)) != nil)
		}
		return fmt.Sprint(verdicts, " whole: ", store.CheckComplete(chainOf(innocent, ca)) == nil)
	}
	migrate := func(crashAt string) error {
		return edit(t, dir, func(e *revocation.Editor) error {
			return e.Migrate(func(path string, _ *revocation.CRL) error {
				if filepath.Base(path) == crashAt {
					return os.ErrClosed
				}
				return nil
			})
		})
	}
	writeCopy(t, dir, "a", ca.CRL(t, 1, first), ca)
	// Format 2 obeyed a CRL whatever its extensions. A date from 2050 on has another encoding.
	writeCopy(t, dir, "b", ca.SignCRL(t, &x509.RevocationList{
		Number:          big.NewInt(1),
		ExtraExtensions: []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 2, 3}, Critical: true}},
		RevokedCertificateEntries: []x509.RevocationListEntry{
			{SerialNumber: second.Leaf().SerialNumber, RevocationTime: time.Date(2050, 1, 1, 0, 0, 0, 0, time.UTC)},
		},
	}), ca)
	writeCopy(t, dir, "c", first.CRL(t, 1, innocent), first)
	rig.Write(t, filepath.Join(dir, "d.pem"), "damaged")
	rig.Equal(t, refused(), "[true true false false] whole: false")
	rig.Fails(t, migrate("a.pem"))
	rig.Equal(t, refused(), "[true true false false] whole: false")
	rig.Must(t, migrate(""))
	rig.Equal(t, refused(), "[true true false false] whole: true")
	rig.Equal(t, read(t, dir).NeedsMigration(), false)

	// An earlier renewer that is still running replaces a copy.
	writeCopy(t, dir, "a", ca.CRL(t, 2, late), ca)
	rig.Equal(t, refused(), "[true true true false] whole: true")
	rig.Must(t, edit(t, dir, func(e *revocation.Editor) error {
		_, err := e.Forget([]revocation.Serial{revocation.SerialOf(second.Leaf())})
		return err
	}))
	rig.Must(t, migrate(""))
	rig.Equal(t, refused(), "[true false true false] whole: true")
	rig.Must(t, os.Remove(filepath.Join(dir, "a.pem")))
	rig.Equal(t, refused(), "[true false true false] whole: true")
}
