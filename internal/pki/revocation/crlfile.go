package revocation

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"path/filepath"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// A CRLFile is the CRL of one CA, for a fleet that has no CA server to publish one.
type CRLFile struct {
	Path string
	CA   pemfile.Pair
	// New says that the file does not exist yet. A list that is started by mistake would lack the earlier entries.
	New bool
}

// A CRLChange says what a method of CRLFile did.
type CRLChange struct {
	// Serials are those that were added or removed.
	Serials []Serial
	// Number is that of the new CRL. It is nil if nothing was written.
	Number  *big.Int
	Entries int
}

type entries = []pkix.RevokedCertificate

// Add lists the serials in the file, under the next CRL number. If all are listed already, it writes nothing.
func (f CRLFile) Add(ctx context.Context, serials []Serial) (CRLChange, error) {
	return f.edit(ctx, func(all entries) (_ entries, added []Serial) {
		all = slices.DeleteFunc(all, isRelease) // a release revokes nothing, and belongs only in a delta CRL
		listed := make(map[Serial]bool, len(all))
		for _, entry := range all {
			listed[fromInt(entry.SerialNumber)] = true
		}
		for _, serial := range serials {
			if !listed[serial] {
				listed[serial] = true
				all = append(all, pkix.RevokedCertificate{SerialNumber: serial.Int(), RevocationTime: time.Now()})
				added = append(added, serial)
			}
		}
		return all, added
	})
}

// Remove is the reverse of Add.
func (f CRLFile) Remove(ctx context.Context, serials []Serial) (CRLChange, error) {
	return f.edit(ctx, func(all entries) (rest entries, removed []Serial) {
		for _, entry := range all {
			if serial := fromInt(entry.SerialNumber); slices.Contains(serials, serial) {
				removed = append(removed, serial)
			} else {
				rest = append(rest, entry)
			}
		}
		return rest, removed
	})
}

// edit passes the entries to change, and signs a new CRL if change reports any serial as added or removed.
func (f CRLFile) edit(ctx context.Context, change func(entries) (entries, []Serial)) (CRLChange, error) {
	signer, err := asCRLSigner(f.CA.Leaf())
	if err != nil {
		return CRLChange{}, err
	}
	// The lock is on the directory, so that it leaves no file beside a list that is kept in git.
	target, err := atomicfile.Target(f.Path)
	if err != nil {
		return CRLChange{}, err
	}
	lock, err := atomicfile.LockDir(ctx, filepath.Dir(target))
	if err != nil {
		return CRLChange{}, err
	}
	defer lock.Unlock()
	old, isDER, err := f.read()
	if err != nil {
		return CRLChange{}, err
	}
	var before entries
	if err := old.eachEntry(func(entry pkix.RevokedCertificate) { before = append(before, entry) }); err != nil {
		return CRLChange{}, err
	}
	all, changed := change(before)
	if len(changed) == 0 && !f.New {
		return CRLChange{Entries: len(all)}, nil
	}
	number := big.NewInt(1)
	if old.Number != nil {
		number.Add(number, old.Number)
	}
	der, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: number, ThisUpdate: time.Now(), NextUpdate: signer.NotAfter,
		RevokedCertificates: all, // this deprecated field takes the old entries as they are
	}, signer, f.CA.Key)
	if err != nil {
		return CRLChange{}, fmt.Errorf("signing the CRL: %w", err)
	}
	data := der
	if !isDER {
		data = pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: der})
	}
	if readfile.Limit(len(data)) > MaxCRLSize {
		return CRLChange{}, fmt.Errorf("%s would pass the limit of %s, and no node would take it; rotate the CA",
			f.Path, MaxCRLSize)
	}
	err = atomicfile.WriteThrough(f.Path, data)
	return CRLChange{Serials: changed, Number: number, Entries: len(all)}, err
}

// asCRLSigner returns a copy of ca that crypto/x509 will sign a CRL with. That package
// demands a key usage and a key ID, although a CA that states no usage may do anything.
func asCRLSigner(ca *x509.Certificate) (*x509.Certificate, error) {
	switch name := ca.Subject.CommonName; {
	case !pemfile.IsCA(ca):
		return nil, fmt.Errorf("%q is not a CA; name the CA that signed the delegates", name)
	case ca.KeyUsage != 0 && ca.KeyUsage&x509.KeyUsageCRLSign == 0:
		return nil, fmt.Errorf(`the CA %q may not sign a CRL, since its key usage lacks cRLSign; `+
			`issue its certificate again with that, or run "healthcert revoke --serial" on each node`, name)
	case time.Now().After(ca.NotAfter):
		return nil, fmt.Errorf("the CA %q has expired, so every gate refuses its certificates already", name)
	}
	signer := *ca
	signer.KeyUsage |= x509.KeyUsageCRLSign
	if len(signer.SubjectKeyId) == 0 {
		const usualLength = 20
		digest := sha256.Sum256(ca.RawSubjectPublicKeyInfo)
		signer.SubjectKeyId = digest[:usualLength]
	}
	return &signer, nil
}

// read returns the list to change, which is empty under New.
func (f CRLFile) read() (list *CRL, isDER bool, err error) {
	data, err := readfile.Bytes(f.Path, MaxCRLSize)
	missing := errors.Is(err, fs.ErrNotExist)
	switch {
	case missing && f.New:
		return &CRL{}, false, nil
	case missing:
		return nil, false, fmt.Errorf(
			"%s does not exist; put the published CRL there, or start this CA's first one with --new", f.Path)
	case f.New:
		return nil, false, fmt.Errorf("%s exists already; leave out --new to add to it", f.Path)
	case err != nil:
		return nil, false, err
	}
	lists, err := SplitCRLs(data)
	if len(lists) > 1 {
		return nil, false, fmt.Errorf("%s holds %d CRLs; keep each CA's in a file of its own", f.Path, len(lists))
	}
	if err == nil {
		list, err = VerifyCRL(lists[0], f.CA.Chain[:1])
	}
	if err == nil && list.IsDelta() {
		err = errors.New("it is a delta CRL, which lacks the earlier entries")
	}
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w; get the last full CRL that this CA signed, "+
			"or if it has none, start one in another file with --new", f.Path, err)
	}
	return list, bytes.HasPrefix(data, lists[0]), nil
}
