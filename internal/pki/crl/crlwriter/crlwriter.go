// Package crlwriter keeps a CRL in a file, for a fleet that has no CA server to publish one.
package crlwriter

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"path/filepath"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/filelock"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// A File is the CRL of one CA.
type File struct {
	Path string
	CA   pemfile.Pair
	// New says that the file does not exist yet. Starting a list by mistake would un-revoke all that is on the real one.
	New bool
}

// A Result says what Add did.
type Result struct {
	// Added are the serials that were not listed before.
	Added   []revocation.Serial
	Number  *big.Int
	Entries int
	Changed bool
}

// Add lists the serials in the file, under the next CRL number. If all are listed already, it writes nothing.
func (f File) Add(ctx context.Context, serials []revocation.Serial) (Result, error) {
	if err := checkMaySign(f.CA.Leaf()); err != nil {
		return Result{}, err
	}
	// The lock is on the directory, so that it leaves no file beside a list that is kept in git.
	target, err := atomicfile.Target(f.Path)
	if err != nil {
		return Result{}, err
	}
	lock, err := filelock.Dir(ctx, filepath.Dir(target))
	if err != nil {
		return Result{}, err
	}
	defer lock.Unlock()
	old, isDER, err := f.read()
	if err != nil {
		return Result{}, err
	}
	now := time.Now()
	entries, added := withSerials(old.Entries, serials, now)
	if len(added) == 0 && !f.New {
		return Result{Number: old.Number, Entries: len(entries)}, nil
	}
	number := big.NewInt(1)
	if old.Number != nil {
		number.Add(number, old.Number)
	}
	data, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{
		Number: number, ThisUpdate: now, NextUpdate: f.CA.Leaf().NotAfter,
		RevokedCertificates: entries, // this deprecated field takes the old entries as they are
	}, f.CA.Leaf(), f.CA.Key)
	if err != nil {
		return Result{}, fmt.Errorf("signing the CRL: %w", err)
	}
	if !isDER {
		data = pem.EncodeToMemory(&pem.Block{Type: pemfile.TypeCRL, Bytes: data})
	}
	if readfile.Limit(len(data)) > crl.MaxSize {
		return Result{}, fmt.Errorf("%s would pass the limit of %s, and no node would take it; rotate the CA", f.Path, crl.MaxSize)
	}
	return Result{added, number, len(entries), true}, atomicfile.WriteThrough(f.Path, data)
}

func checkMaySign(ca *x509.Certificate) error {
	switch name := ca.Subject.CommonName; {
	case !pemfile.IsCA(ca):
		return fmt.Errorf("%q is not a CA; name the CA that signed the delegates", name)
	case ca.KeyUsage&x509.KeyUsageCRLSign == 0 || len(ca.SubjectKeyId) == 0:
		return fmt.Errorf(`the CA %q cannot sign a CRL without the key usage cRLSign and a subject key ID; issue its certificate again with those, or run "healthcert revoke --serial" on each node`, name)
	case time.Now().After(ca.NotAfter):
		return fmt.Errorf("the CA %q has expired, so every gate refuses its certificates already", name)
	}
	return nil
}

// read returns the list to extend, which is empty under New.
func (f File) read() (list *crl.List, isDER bool, err error) {
	data, err := readfile.Bytes(f.Path, crl.MaxSize)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && f.New:
		return &crl.List{}, false, nil
	case missing:
		return nil, false, fmt.Errorf("%s does not exist; put the published CRL there, or start the fleet's first one with --new", f.Path)
	case f.New:
		return nil, false, fmt.Errorf("%s exists already; leave out --new to add to it", f.Path)
	case err != nil:
		return nil, false, err
	}
	lists, err := crl.Split(data)
	if len(lists) > 1 {
		return nil, false, fmt.Errorf("%s holds %d CRLs; keep each CA's in a file of its own", f.Path, len(lists))
	} else if err == nil {
		list, err = crl.Verify(lists[0], f.CA.Chain[:1])
	}
	if err != nil {
		return nil, false, fmt.Errorf("%s: %w; get the last CRL that this CA signed, of which each node has a copy", f.Path, err)
	}
	return list, bytes.HasPrefix(data, list.Raw), nil
}

// withSerials returns entries with those of the serials that it lacks, and names them.
func withSerials(entries []pkix.RevokedCertificate, serials []revocation.Serial, now time.Time) (all []pkix.RevokedCertificate, added []revocation.Serial) {
	listed := make(map[string]bool, len(entries))
	for _, entry := range entries {
		listed[entry.SerialNumber.Text(16)] = true
	}
	for _, serial := range serials {
		if n := serial.Int(); !listed[n.Text(16)] {
			listed[n.Text(16)] = true
			entries, added = append(entries, pkix.RevokedCertificate{SerialNumber: n, RevocationTime: now}), append(added, serial)
		}
	}
	return entries, added
}
