package crl

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"math/big"
	"path/filepath"
	"slices"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// DirName is the directory under state_dir that holds the stored copies. Its name
// starts with a dot so that no identity can have the same name.
const DirName = ".crl"

// CopySuffix ends the name of each copy.
const CopySuffix = ".pem"

// A Copy is what a reader keeps of a stored CRL. Its file holds the CRL and the signer's certificate.
type Copy struct {
	Path   string
	Signer *x509.Certificate
	Edition
	// Digest is the SHA-256 of the CRL's DER.
	Digest  [sha256.Size]byte
	serials map[string]struct{}
}

// A Set is the stored copies, which together deny all that any of them lists. The zero Set is empty.
type Set []*Copy

// Paths returns the files of the copies in dir. A directory that is missing, or "", has none.
func Paths(dir string) (paths []string, err error) {
	entries, err := stall.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) == CopySuffix {
			paths = append(paths, filepath.Join(dir, entry.Name()))
		}
	}
	return paths, err
}

// Reload returns the copies that are in dir now. For a file that cannot be read it returns
// an error too, and keeps what s has from that file, so that damage un-revokes nothing.
func (s Set) Reload(dir string) (Set, error) {
	paths, err := Paths(dir)
	if err != nil {
		return s, err
	}
	var next Set
	var errs []error
	for _, path := range paths {
		var known *Copy
		if i := slices.IndexFunc(s, func(c *Copy) bool { return c.Path == path }); i >= 0 {
			known = s[i]
		}
		if stored, err := readCopy(path, known); err != nil {
			errs = append(errs, err)
		} else {
			known = stored
		}
		if known != nil {
			next = append(next, known)
		}
	}
	return next, errors.Join(errs...)
}

// readCopy reads and verifies one copy. If the file still holds known, it is not parsed again.
func readCopy(path string, known *Copy) (*Copy, error) {
	data, err := readfile.Bytes(path, 2*MaxSize) // PEM is larger than the DER that it may have come as
	if err != nil {
		return nil, err
	}
	blocks := pemfile.Blocks(data)
	if len(blocks) != 2 {
		return nil, fmt.Errorf("%s is damaged: it must hold a CRL and its signer", path)
	}
	digest := sha256.Sum256(blocks[0].Bytes)
	if known != nil && known.Digest == digest && bytes.Equal(known.Signer.Raw, blocks[1].Bytes) {
		return known, nil
	}
	var list *List
	signer, err := blocks[1].Certificate()
	if err == nil {
		list, err = Verify(blocks[0].Bytes, []*x509.Certificate{signer})
	}
	if err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", path, err)
	}
	return &Copy{path, signer, list.Edition, digest, list.serials()}, nil
}

// SignedBy reports whether the copy verifies under the key of ca.
func (c *Copy) SignedBy(ca *x509.Certificate) bool {
	return bytes.Equal(c.Signer.RawSubjectPublicKeyInfo, ca.RawSubjectPublicKeyInfo)
}

// Lists reports whether a serial is on a CRL from issuer. No CA can revoke another's certificates.
func (s Set) Lists(serial *big.Int, issuer *x509.Certificate) bool {
	return slices.ContainsFunc(s, func(c *Copy) bool {
		_, listed := c.serials[serial.Text(16)]
		return listed && c.SignedBy(issuer)
	})
}

// Check reports a revoked certificate in a verified chain, which runs from the leaf to the root.
func (s Set) Check(chain []*x509.Certificate) error { return Check(chain, s.Lists) }

// Check is Set.Check for any source of revocations.
func Check(chain []*x509.Certificate, isRevoked func(serial *big.Int, issuer *x509.Certificate) bool) error {
	for i := range len(chain) - 1 {
		if cert := chain[i]; isRevoked(cert.SerialNumber, chain[i+1]) {
			return fmt.Errorf("%w: the serial %s of %q is on its CA's CRL", revocation.ErrRevoked, revocation.SerialOf(cert), cert.Subject.CommonName)
		}
	}
	return nil
}

// Len returns the number of entries in all the copies.
func (s Set) Len() (n int) {
	for _, c := range s {
		n += len(c.serials)
	}
	return n
}
