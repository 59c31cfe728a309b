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
func RemoveLeftovers(path string, minAge time.Duration) error {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir) // a missing directory has none
	var errs []error
	for _, entry := range entries {
		if !isTemporaryFor(filepath.Base(path), entry) {
			continue
		}
		info, err := entry.Info()
		isOld := err == nil && time.Since(info.ModTime()).Abs() >= minAge
		if !isOld {
			continue
		}
		err = os.Remove(filepath.Join(dir, entry.Name()))
		if !errors.Is(err, fs.ErrNotExist) {
			errs = append(errs, err)
		}
	}
	return errors.Join(errs...)
}

// isTemporaryFor reports whether entry is named as renameio names a temporary file for name.
func isTemporaryFor(name string, entry fs.DirEntry) bool {
	const fewestDigits = 9 // renameio appends a random 63-bit number; an operator appends a date
	suffix, found := strings.CutPrefix(entry.Name(), "."+name)
	if !found || len(suffix) < fewestDigits {
		return false
	}
	isNumber := strings.Trim(suffix, "0123456789") == ""
	return isNumber && entry.Type().IsRegular()
}
