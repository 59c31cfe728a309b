package revocation

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"encoding/base64"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"math/big"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// The store is a directory with one file for each signing key, named by its KeyID:
//
//	signer <the CA's certificate, in base64>
//	<a serial in hex>, one on each line, sorted
//	sha256 <the digest of the lines above>
const (
	// StoreDir is that directory, under state_dir. Its name starts with a dot so that no identity can have it.
	StoreDir     = ".crl"
	signerSuffix = ".revoked"
	signerPrefix = "signer "
	digestPrefix = "sha256 "
	// maxSignerFile limits a signer's file. It is larger than any that we write.
	maxSignerFile readfile.Limit = 512 << 20
)

// A KeyID is the SHA-256 of a CA's public key, in hex.
type KeyID string

// KeyIDOf returns the KeyID of a certificate's key.
func KeyIDOf(cert *x509.Certificate) KeyID {
	return KeyID(fmt.Sprintf("%x", sha256.Sum256(cert.RawSubjectPublicKeyInfo)))
}

// IsValid reports whether the text has the form of a KeyID.
func (k KeyID) IsValid() bool {
	digest, err := hex.DecodeString(string(k))
	return err == nil && len(digest) == sha256.Size
}

// A Signer is a CA's key, with all that it has revoked. It never changes once it has been read.
type Signer struct {
	Path string
	// Cert is nil if the file is too damaged to tell.
	Cert *x509.Certificate
	// Damage, if set, says why entries may be missing.
	Damage error

	serials []Serial // sorted
	digest  [sha256.Size]byte
}

// Len returns the number of entries.
func (s *Signer) Len() int { return len(s.serials) }

func (s *Signer) has(serial Serial) bool {
	_, found := slices.BinarySearch(s.serials, serial)
	return found
}

// A Store is the content of a StoreDir at one moment. The zero Store is empty.
type Store struct {
	signers map[KeyID]*Signer
	// old covers the whole CRLs that an earlier release stored in the same directory. See migrate.go.
	old oldCopies
	// wasRead is true once the directory could be listed.
	wasRead bool
}

// ReadStore reads the store in dir. With an error it still returns all that could be read.
func ReadStore(dir string) (Store, error) { return Store{}.Reload(dir) }

// StoreFiles returns the files in dir that a Store depends on. A missing directory has none.
func StoreFiles(dir string) (paths []string, err error) {
	entries, err := stall.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		name := entry.Name()
		isSignerFile := filepath.Ext(name) == signerSuffix
		if isSignerFile || (isMigrationFile(name) && !entry.IsDir()) {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	return paths, err
}

// Reload returns the store as it is now. Where a file is damaged or gone, it
// returns an error too and keeps what s has, so that neither lifts a revocation.
func (s Store) Reload(dir string) (Store, error) {
	// An earlier release's CRLs come first. Once one is marked as migrated, its entries are in the files read next.
	old, oldErr := s.old.reload(dir)
	paths, err := StoreFiles(dir)
	if err != nil {
		return s, fmt.Errorf("cannot list the revocations: %w", err)
	}
	next := Store{signers: map[KeyID]*Signer{}, old: old, wasRead: true}
	errs := []error{oldErr}
	for _, key := range s.keysToRead(paths) {
		known := s.signers[key]
		signer := readSigner(signerPath(dir, key), known)
		errs = append(errs, signer.Damage)
		if signer.Damage != nil && known != nil { // what was read earlier is no worse
			signer = known
		}
		next.signers[key] = signer
	}
	return next, errors.Join(errs...)
}

// keysToRead returns, sorted, the keys that have a file among paths and
// the keys that s holds. So a file that has gone is noticed.
func (s Store) keysToRead(paths []string) []KeyID {
	keys := slices.Collect(maps.Keys(s.signers))
	for _, path := range paths {
		if name, isSigner := strings.CutSuffix(filepath.Base(path), signerSuffix); isSigner {
			keys = append(keys, KeyID(name))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func signerPath(dir string, key KeyID) string { return filepath.Join(dir, string(key)+signerSuffix) }

// readSigner reads one file. If the content has not changed since known was read, it returns known.
func readSigner(path string, known *Signer) *Signer {
	data, err := readfile.Bytes(path, maxSignerFile)
	if err != nil {
		return &Signer{Path: path, Damage: err}
	}
	if known != nil && known.digest == sha256.Sum256(data) {
		return known
	}
	return parseSigner(path, data)
}

// parseSigner returns as much of a damaged file as can be read.
func parseSigner(path string, data []byte) *Signer {
	s := &Signer{Path: path, digest: sha256.Sum256(data)}
	s.serials = make([]Serial, 0, bytes.Count(data, []byte("\n")))
	for line := range strings.Lines(string(data)) {
		text, hasNewline := strings.CutSuffix(line, "\n")
		if encoded, isSigner := strings.CutPrefix(text, signerPrefix); isSigner {
			der, _ := base64.StdEncoding.DecodeString(encoded) // the digest shows any damage
			s.Cert, _ = x509.ParseCertificate(der)
		} else if hasNewline && isSerial(text) {
			s.serials = append(s.serials, Serial(text))
		}
	}
	digestLineSize := len(digestLine(nil))
	body := data[:max(len(data)-digestLineSize, 0)]
	if s.Cert == nil || !bytes.Equal(data[len(body):], digestLine(body)) {
		s.Damage = fmt.Errorf("%s is damaged, and may have lost revocations", path)
		slices.Sort(s.serials) // an undamaged file is sorted already
	}
	return s
}

func digestLine(body []byte) []byte {
	return fmt.Appendf(nil, "%s%x\n", digestPrefix, sha256.Sum256(body))
}

// Signer returns the signer with a key, or nil.
func (s Store) Signer(key KeyID) *Signer { return s.signers[key] }

// Signers returns the signers, in a fixed order.
func (s Store) Signers() (signers []*Signer) {
	for _, key := range slices.Sorted(maps.Keys(s.signers)) {
		signers = append(signers, s.signers[key])
	}
	return signers
}

// Len returns the number of entries.
func (s Store) Len() (n int) {
	for _, signer := range s.signers {
		n += signer.Len()
	}
	return n
}

// Digest changes whenever the content does.
func (s Store) Digest() [sha256.Size]byte {
	text := fmt.Appendln(nil, s.wasRead, s.old.isMigrated)
	for _, signer := range s.Signers() {
		text = append(text, signer.digest[:]...)
	}
	for _, stored := range s.old.pending {
		text = append(text, stored.digest...)
	}
	return sha256.Sum256(text)
}

// HasRevoked reports whether the key of ca has revoked a serial.
func (s Store) HasRevoked(serial *big.Int, ca *x509.Certificate) bool {
	key := KeyIDOf(ca)
	signer := s.signers[key]
	isStored := signer != nil && signer.has(storedSerial(serial))
	return isStored || s.old.lists(serial, key)
}

// Check returns an error for a revoked certificate in a verified chain, which runs from the leaf to a trusted CA.
func (s Store) Check(chain []*x509.Certificate) error {
	return CheckChain(s.extend(chain), s.HasRevoked)
}

// CheckChain returns an error for a certificate of a verified chain that one of its revokers has listed.
func CheckChain(chain []*x509.Certificate, isListed func(serial *big.Int, ca *x509.Certificate) bool) error {
	for i, cert := range chain {
		for _, ca := range revokersOf(chain[i:]) {
			if isListed(cert.SerialNumber, ca) {
				return fmt.Errorf("%w: the serial %s of %q is on its CA's CRL",
					ErrRevoked, SerialOf(cert), cert.Subject.CommonName)
			}
		}
	}
	return nil
}

// revokersOf returns the CAs that can revoke the first certificate of a chain: those above it, or for a short
// serial only its own. No CA can revoke what is not below it, such as another node's identity.
func revokersOf(chain []*x509.Certificate) []*x509.Certificate {
	above := chain[1:]
	if isShort(chain[0].SerialNumber) {
		return above[:min(len(above), 1)]
	}
	return above
}

// extend continues a chain upward through the stored signers. A verified chain ends at the
// first trusted CA, and trusting an intermediate as well must not hide what its root has revoked.
func (s Store) extend(chain []*x509.Certificate) []*x509.Certificate {
	if len(chain) == 0 {
		return nil
	}
	top := chain[len(chain)-1]
	for key, signer := range s.signers {
		isInChain := slices.ContainsFunc(chain, func(cert *x509.Certificate) bool { return KeyIDOf(cert) == key })
		if !isInChain && signer.Cert != nil && pemfile.HasSigned(signer.Cert, top) {
			return s.extend(append(slices.Clip(chain), signer.Cert))
		}
	}
	return chain
}

// WasRead reports whether the directory could be listed, now or at an earlier Reload.
func (s Store) WasRead() bool { return s.wasRead }

// CheckComplete returns an error if the store may lack an entry that applies to a verified chain.
func (s Store) CheckComplete(chain []*x509.Certificate) error {
	if err := s.CheckMigrated(); err != nil {
		return err
	}
	for _, cert := range s.extend(chain) {
		if signer := s.signers[KeyIDOf(cert)]; signer != nil && signer.Damage != nil {
			return signer.Damage
		}
	}
	return nil
}
