package atomicdir

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// HasPrevious reports whether dir holds a generation besides the one in use.
func HasPrevious(dir string) bool {
	current, err := Resolve(dir)
	entries, _ := os.ReadDir(dir) // an unreadable directory counts as having none
	isPrevious := func(e fs.DirEntry) bool { return IsGeneration(e.Name()) && e.Name() != filepath.Base(current) }
	return err == nil && slices.ContainsFunc(entries, isPrevious)
}

// RemovePrevious removes every generation but the one in use, for files that must not outlive their replacement.
func (d *Dir) RemovePrevious() error {
	current, err := d.root.Readlink(Current)
	if err != nil {
		return err
	}
	return d.prune(current)
}
