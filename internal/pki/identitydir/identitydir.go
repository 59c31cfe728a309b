package identitydir

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// The files that checkers read.
const (
	CertFile     = "cert.pem"
	KeyFile      = "key.pem"
	CAFile       = "ca.pem"
	CombinedFile = "combined.pem"
)

const (
	metaFile = "meta.json"
	// hookFile marks that on_renew has yet to succeed. It is written in the same step as
	// the certificate, so the hook still runs after a crash.
	hookFile = "hook-pending"
	// format is the version of the directory's layout.
	format = 1
)

// ErrMissing is returned for a directory that has never held an identity.
var ErrMissing = errors.New("no identity has been issued")

// A Dir is an identity directory.
type Dir struct {
	Path string
	// Group is the name or number of the group that may read the key. If it is empty, only
	// the owner may.
	Group string
}

// An Identity is the content of one generation.
type Identity struct {
	pemfile.Pair
	Roots []*x509.Certificate
	// Anchor is the trusted CA to which the chain leads, in DER. A node CA
	// is in no other file here, and the heartbeat reports on it.
	Anchor []byte
	// Received is when the CA answered. The certificate's NotBefore cannot serve for this,
	// because CAs backdate it.
	Received time.Time
	// IssuerID is the issuer's Description.ID at that time.
	IssuerID string
	// Earlier lists, newest first, the certificates that this one replaced
	// before they had expired. Revoking must deny them too, as any may be stolen.
	Earlier []revocation.Entry
	// ForgottenUntil is when the last certificate that is missing from Earlier expires. It is zero if none is missing.
	ForgottenUntil time.Time
	// HookPending is true until on_renew has succeeded for this generation.
	HookPending bool
	// Unlisted is set by Read. It is the reason why Live may be incomplete: either this
	// generation's certificate or its meta.json could not be read.
	Unlisted error
}

func digest(roots []*x509.Certificate) string {
	return fmt.Sprintf("%x", sha256.Sum256(pemfile.EncodeCertificates(roots...)))
}

// Read returns the identity if every file is exactly as Write left it. If some
// are not, it returns the parts that it could read along with the error.
func (d Dir) Read() (Identity, error) {
	// The renewer and "revoke" go through every identity, so one on a hung mount must not stop them.
	id, err := stall.Call("identity "+d.Path, stall.Patience, d.read)
	if errors.Is(err, stall.ErrNoAnswer) && id.Key == nil {
		err = fmt.Errorf("cannot read %s: %w", d.Path, err)
	}
	if id.Key == nil && id.Unlisted == nil && !errors.Is(err, ErrMissing) {
		id.Unlisted = err
	}
	return id, err
}

func (d Dir) read() (Identity, error) {
	generation, err := atomicdir.Resolve(d.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return Identity{}, fmt.Errorf("%w in %s", ErrMissing, d.Path)
	}
	if err != nil {
		return Identity{}, err
	}
	in := func(name string) string { return filepath.Join(generation, name) }
	_, hookErr := os.Lstat(in(hookFile))
	m, metaErr := readMeta(in(metaFile))
	id := Identity{
		Anchor:         m.Anchor,
		Received:       m.Received,
		IssuerID:       m.Issuer,
		Earlier:        m.Earlier,
		ForgottenUntil: m.ForgottenUntil,
		HookPending:    hookErr == nil,
		Unlisted:       metaErr,
	}
	id.Pair, err = pemfile.ReadPair(in(CertFile), in(KeyFile))
	if err != nil {
		// Fall back to the copy in combined.pem, so that revoke and reuse_key still have
		// the certificate and the key.
		id.Pair, _ = pemfile.ReadPair(in(CombinedFile), in(CombinedFile))
		return id, err
	}
	id.Roots, err = pemfile.Certificates(in(CAFile))
	if err != nil {
		return id, err
	}
	if metaErr != nil {
		return id, metaErr
	}
	if m.Roots != digest(id.Roots) {
		return id, fmt.Errorf("%s has been changed", in(CAFile))
	}
	return id, d.checkFiles(id, generation)
}

// checkFiles compares the files on disk with those that Write would make of id.
func (d Dir) checkFiles(id Identity, generation string) error {
	id.HookPending = false // do not check hookFile, which another process may remove at any moment
	files, err := d.files(id)
	if err != nil {
		return err
	}
	for _, want := range files {
		if !want.Unlinked && !atomicdir.Linked(d.Path, want.Name) {
			return fmt.Errorf("%s is missing or is not a link into %s", filepath.Join(d.Path, want.Name), atomicdir.Current)
		}
		if err := d.checkFile(filepath.Join(generation, want.Name), want); err != nil {
			return err
		}
	}
	return nil
}

func (d Dir) checkFile(path string, want atomicfile.File) error {
	data, err := readfile.Bytes(path, readfile.MaxPEM)
	if err != nil {
		return err
	}
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	stat, hasOwner := info.Sys().(*syscall.Stat_t)
	switch {
	case want.Name != metaFile && !bytes.Equal(data, want.Data):
		return fmt.Errorf("%s has been changed", path)
	case info.Mode().Perm() != want.Mode:
		return fmt.Errorf("%s has mode %04o, not %04o", path, info.Mode().Perm(), want.Mode)
	case hasOwner && want.Group != atomicfile.NoGroup && int(stat.Gid) != want.Group:
		return fmt.Errorf("%s is not in group %s", path, d.Group)
	}
	return nil
}

// files returns the files of id's generation.
func (d Dir) files(id Identity) ([]atomicfile.File, error) {
	groupID, err := atomicfile.LookupGroup(d.Group)
	if err != nil {
		return nil, err
	}
	key, err := pemfile.EncodeKey(id.Key)
	if err != nil {
		return nil, err
	}
	metaJSON, err := json.Marshal(meta{
		Format:         format,
		Received:       id.Received.UTC(),
		Issuer:         id.IssuerID,
		Roots:          digest(id.Roots),
		Anchor:         id.Anchor,
		Earlier:        id.Earlier,
		ForgottenUntil: id.ForgottenUntil,
	})
	if err != nil {
		return nil, err
	}
	chain := pemfile.EncodeCertificates(id.Chain...)
	files := []atomicfile.File{
		atomicfile.Public(CertFile, chain),
		atomicfile.Private(KeyFile, key, groupID),
		atomicfile.Public(CAFile, pemfile.EncodeCertificates(id.Roots...)),
		atomicfile.Private(CombinedFile, slices.Concat(chain, key), groupID),
		unlinked(metaFile, append(metaJSON, '\n')),
	}
	if id.HookPending {
		files = append(files, unlinked(hookFile, nil))
	}
	return files, nil
}

// unlinked returns a file that is for healthcert alone, and so gets no link beside those that checkers read.
func unlinked(name string, data []byte) atomicfile.File {
	file := atomicfile.Public(name, data)
	file.Unlinked = true
	return file
}

// A Writer is a Dir whose lock is held.
type Writer struct {
	dir    Dir
	locked *atomicdir.Dir
}

// Lock creates the directory if needed and waits until no other writer has it.
// It refuses a directory that a later release wrote.
func (d Dir) Lock(ctx context.Context) (*Writer, error) {
	// Check the group first, so that an unknown one fails before a directory is made or
	// the CA is asked for a certificate.
	if _, err := atomicfile.LookupGroup(d.Group); err != nil {
		return nil, err
	}
	if err := d.checkNoForeignFiles(); err != nil {
		return nil, err
	}
	locked, err := atomicdir.Lock(ctx, d.Path, 0o755)
	if err != nil {
		return nil, err
	}
	if _, err := readMeta(filepath.Join(d.Path, atomicdir.Current, metaFile)); errors.Is(err, ErrLaterFormat) {
		locked.Unlock()
		return nil, err
	}
	return &Writer{dir: d, locked: locked}, nil
}

// checkNoForeignFiles returns an error if the first write would replace files that
// healthcert did not write.
func (d Dir) checkNoForeignFiles() error {
	for _, name := range []string{CertFile, KeyFile, CAFile, CombinedFile, atomicdir.Current, recordFile} {
		path := filepath.Join(d.Path, name)
		if _, err := os.Lstat(path); err == nil && !atomicdir.InUse(d.Path) {
			return fmt.Errorf("%s was not written by healthcert, and issuing would replace it; "+
				"move it away, or give the identity another dir", path)
		}
	}
	return nil
}

// Unlock releases the directory.
func (w *Writer) Unlock() { w.locked.Unlock() }

// Write makes id the current generation.
func (w *Writer) Write(id Identity) error {
	files, err := w.dir.files(id)
	if err != nil {
		return err
	}
	return w.locked.Replace(files)
}

// HookDone notes that on_renew has succeeded for the current generation.
func (w *Writer) HookDone() error {
	if err := os.Remove(filepath.Join(w.dir.Path, atomicdir.Current, hookFile)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// ClosedToGroup returns the directory, or else its parent, if its mode keeps Group from entering.
// Otherwise it returns "".
func (d Dir) ClosedToGroup() string {
	groupID, _ := atomicfile.LookupGroup(d.Group)
	if groupID <= 0 {
		return "" // there is no group, or it is root's
	}
	for _, dir := range []string{d.Path, filepath.Dir(d.Path)} {
		info, err := stall.Stat(dir)
		if err == nil && isClosedToAllButRoot(info) {
			return dir
		}
	}
	return ""
}

// isClosedToAllButRoot is false for a directory that another user owns, since that user may be the checker.
// An access control list does not change the answer: it can grant no more than the group's bits.
func isClosedToAllButRoot(dir fs.FileInfo) bool {
	const groupOrOthersMayEnter = 0o011
	stat, hasOwner := dir.Sys().(*syscall.Stat_t)
	return hasOwner && stat.Uid == 0 && dir.Mode()&groupOrOthersMayEnter == 0
}
