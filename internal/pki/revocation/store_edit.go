package revocation

import (
	"bytes"
	"context"
	"crypto/x509"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
)

// MaxEntries limits the entries of one signer. The largest CRL that a node takes fits, if its serials are random.
const MaxEntries = 500_000

// ErrFull is wrapped by the error for entries beyond MaxEntries.
var ErrFull = errors.New("no more revocations can be stored")

// An Editor is the only writer of a store until Close. Each of its changes is one rename, so a crash loses no entry.
type Editor struct {
	dir  string
	lock atomicfile.Lock
}

// Edit waits for the store in dir, which it creates if needed.
func Edit(ctx context.Context, dir string) (*Editor, error) {
	if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
		return nil, err
	}
	lock, err := atomicfile.LockFile(ctx, filepath.Join(dir, "lock"))
	if err != nil {
		return nil, err
	}
	return &Editor{dir, lock}, nil
}

// Close lets the next writer in.
func (e *Editor) Close() { e.lock.Unlock() }

// Add stores the entries of a CRL that its signer's file lacks, and returns how many those are.
// It repairs a damaged file, and keeps the entries that can still be read from it.
func (e *Editor) Add(list *CRL) (added int, err error) { return e.add(list, MaxEntries) }

func (e *Editor) add(list *CRL, limit int) (added int, err error) {
	path := signerPath(e.dir, KeyIDOf(list.Signer))
	data, err := readfile.Bytes(path, maxSignerFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return 0, err // the file may be whole, so it must not be replaced
	}
	stored := parseSigner(path, data)
	missing := slices.DeleteFunc(slices.Clone(list.Serials), stored.has)
	slices.Sort(missing)
	missing = slices.Compact(missing)
	added = min(len(missing), max(limit-stored.Len(), 0))
	text := encodeSigner(list.Signer, merge(stored.serials, missing[:added]))
	if !bytes.Equal(text, data) {
		if err := e.Write(filepath.Base(path), text); err != nil {
			return 0, err
		}
	}
	if added < len(missing) {
		return added, fmt.Errorf("%w: %q has reached the limit of %d, and %d entries are left out",
			ErrFull, list.Signer.Subject.CommonName, limit, len(missing)-added)
	}
	return added, nil
}

func merge(a, b []Serial) []Serial {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return all
}

// Restore writes a signer's file again if the file is damaged or gone.
// The signer must have been read while the file was whole.
func (e *Editor) Restore(signer *Signer) error {
	if readSigner(signer.Path, signer).Damage == nil {
		return nil
	}
	_, err := e.add(&CRL{Signer: signer.Cert, Serials: signer.serials}, math.MaxInt)
	return err
}

// Forget removes serials from the entries of every signer, and returns those that it found.
func (e *Editor) Forget(serials []Serial) (found []Serial, err error) {
	store, err := ReadStore(e.dir)
	if !store.WasRead() {
		return nil, err
	}
	for _, signer := range store.Signers() {
		listed := slices.DeleteFunc(slices.Clone(serials), func(serial Serial) bool { return !signer.has(serial) })
		if len(listed) == 0 {
			continue
		}
		if signer.Damage != nil { // writing the file would hide the damage
			return found, fmt.Errorf(`%w; run "healthcert renew --once" first`, signer.Damage)
		}
		rest := slices.DeleteFunc(signer.serials, func(serial Serial) bool { return slices.Contains(listed, serial) })
		if err := e.Write(filepath.Base(signer.Path), encodeSigner(signer.Cert, rest)); err != nil {
			return found, err
		}
		found = append(found, listed...)
	}
	return found, nil
}

// Write replaces a file in the store's directory. Anyone may read it.
func (e *Editor) Write(name string, data []byte) error {
	return atomicfile.Write(e.dir, atomicfile.Public(name, data))
}

func encodeSigner(cert *x509.Certificate, sorted []Serial) []byte {
	const usualLine = 41 // a serial of 20 bytes in hex, and a newline
	text := make([]byte, 0, 2*len(cert.Raw)+usualLine*(len(sorted)+2))
	text = fmt.Appendln(text, signerPrefix+base64.StdEncoding.EncodeToString(cert.Raw))
	for _, serial := range sorted {
		text = append(text, serial...)
		text = append(text, '\n')
	}
	return append(text, digestLine(text)...)
}
