package revocation

// Format 2 kept the newest CRL of each source, followed by its signer's certificate, in a PEM file in StoreDir.
// This file moves the entries of those copies into the store. The copies stay, since
// an earlier gate that is still running would lift their revocations if they went.

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"math/big"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const (
	copySuffix = ".pem"
	// migratedFile lists the SHA-256 of each copy whose entries are in the store.
	migratedFile = "migrated"
)

// ErrNotMigrated is wrapped by the error for a StoreDir that has copies and no store.
var ErrNotMigrated = errors.New("the CRLs that an earlier release stored have not been migrated")

// isMigrationFile reports whether a file in StoreDir is a copy, or the list of migrated copies.
func isMigrationFile(name string) bool {
	return name == migratedFile || filepath.Ext(name) == copySuffix
}

// An oldCopy is one CRL as format 2 stored it.
type oldCopy struct {
	path, digest string
	der          []byte
	// signer is nil if the copy is damaged.
	signer *x509.Certificate
}

// oldCopies is how far the migration has come.
type oldCopies struct {
	// isMigrated is true if there are no copies, or if the migration has ended once.
	isMigrated bool
	// done holds the digests of the copies that are migrated, and pending holds the other copies.
	done    []string
	pending []oldCopy
}

// reload reads the copies in dir. If one cannot be read, it returns the copies that o has.
func (o oldCopies) reload(dir string) (next oldCopies, err error) {
	migrated, err := readfile.Bytes(filepath.Join(dir, migratedFile), readfile.MaxConfig)
	next.isMigrated = err == nil
	paths, err := StoreFiles(dir)
	if err != nil {
		return o, nil //nolint:nilerr // Store.Reload lists the directory too, and reports it
	}
	for _, path := range paths {
		if filepath.Ext(path) != copySuffix {
			continue
		}
		data, err := readfile.Bytes(path, 2*MaxCRLSize) // PEM is larger than the DER that it may have come as
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			o.isMigrated = o.isMigrated || next.isMigrated
			return o, err
		}
		digest := fmt.Sprintf("%x", sha256.Sum256(data))
		if bytes.Contains(migrated, []byte(digest)) {
			next.done = append(next.done, digest)
		} else {
			next.pending = append(next.pending, splitCopy(path, digest, data))
		}
	}
	next.isMigrated = next.isMigrated || len(next.pending) == 0
	return next, nil
}

func splitCopy(path, digest string, data []byte) oldCopy {
	stored := oldCopy{path: path, digest: digest}
	if blocks := pemfile.Blocks(data); len(blocks) == 2 {
		stored.der = blocks[0].Bytes
		stored.signer, _ = blocks[1].Certificate()
	}
	return stored
}

// lists reports whether a copy that is not migrated yet was signed by key and revokes serial.
func (o oldCopies) lists(serial *big.Int, key KeyID) bool {
	return slices.ContainsFunc(o.pending, func(stored oldCopy) bool {
		return stored.signer != nil && KeyIDOf(stored.signer) == key && stored.hasEntry(serial)
	})
}

// hasEntry does not parse the CRL. It searches for the bytes with which an entry starts: the serial, and then a date.
func (c oldCopy) hasEntry(serial *big.Int) bool {
	const utcTimeLength, generalizedTimeLength = 13, 15
	number, _ := asn1.Marshal(serial) // any integer can be encoded
	withUTCTime := slices.Concat(number, []byte{asn1.TagUTCTime, utcTimeLength})
	withGeneralizedTime := slices.Concat(number, []byte{asn1.TagGeneralizedTime, generalizedTimeLength})
	return bytes.Contains(c.der, withUTCTime) || bytes.Contains(c.der, withGeneralizedTime)
}

// CheckMigrated returns ErrNotMigrated if the directory has copies and no store.
func (s Store) CheckMigrated() error {
	if s.wasRead && !s.old.isMigrated {
		return ErrNotMigrated
	}
	return nil
}

// NeedsMigration reports whether Editor.Migrate has anything to do.
func (s Store) NeedsMigration() bool { return len(s.old.pending) > 0 || s.CheckMigrated() != nil }

// Migrate adds the entries of each copy that is not migrated yet, even beyond MaxEntries. It calls visit with each
// copy's path and CRL. The CRL is nil for a damaged copy, which the earlier release ignored too.
// After a crash, Migrate starts again.
func (e *Editor) Migrate(visit func(path string, list *CRL) error) error {
	old, err := oldCopies{}.reload(e.dir)
	if err != nil || len(old.pending) == 0 {
		return err
	}
	for _, stored := range old.pending {
		var list *CRL
		if stored.signer != nil {
			list, _ = parseCRL(stored.der, []*x509.Certificate{stored.signer})
		}
		if list != nil {
			if _, err := e.add(list, math.MaxInt); err != nil {
				return err
			}
		}
		if err := visit(stored.path, list); err != nil {
			return err
		}
		old.done = append(old.done, stored.digest)
	}
	return e.Write(migratedFile, []byte(strings.Join(old.done, "\n")+"\n"))
}
