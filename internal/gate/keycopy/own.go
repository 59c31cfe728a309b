package keycopy

import (
	"crypto"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// findKey returns a file at or below place that holds key, or "" if there is none. It compares keys, not paths, so
// that no link, mount or copy hides a match. What the copier cannot read, it cannot be made to copy either.
func findKey(place string, key crypto.Signer) (string, error) {
	return stall.Call("find key "+place, stall.Patience, func() (found string, _ error) {
		if holdsKey(place, key) {
			return place, nil
		}
		err := fs.WalkDir(os.DirFS(place), ".", func(name string, _ fs.DirEntry, _ error) error {
			if path := filepath.Join(place, name); holdsKey(path, key) {
				found = path
				return fs.SkipAll
			}
			return nil
		})
		return found, err
	})
}

func holdsKey(path string, key crypto.Signer) bool {
	data, err := readfile.ForeignBytes(path, readfile.MaxSecret)
	if err != nil {
		return false
	}
	stored, err := pemfile.ParseKey(data)
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return err == nil && ok && public.Equal(stored.Public())
}
