package atomicfile

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// RemoveLeftovers removes the temporary files that a crash in a Write of path has left, since they may hold a
// secret. It spares those younger than minAge, which may be zero if the caller has locked other writers out.
func RemoveLeftovers(path string, minAge time.Duration) (err error) {
	const fewestDigits = 9 // renameio appends a random 63-bit number; an operator appends a date
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir) // a missing directory has none
	for _, entry := range entries {
		suffix, found := strings.CutPrefix(entry.Name(), "."+filepath.Base(path))
		if !found || len(suffix) < fewestDigits || strings.Trim(suffix, "0123456789") != "" || !entry.Type().IsRegular() {
			continue
		}
		if info, gone := entry.Info(); gone == nil && time.Since(info.ModTime()).Abs() >= minAge {
			if failure := os.Remove(filepath.Join(dir, entry.Name())); !errors.Is(failure, fs.ErrNotExist) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}
