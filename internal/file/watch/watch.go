// Package watch notices that files have changed, by polling their metadata.
// Unlike inotify, that follows swapped symlinks, bind mounts and network
// filesystems with no special case.
package watch

import (
	"io/fs"
	"os"
	"time"
)

// settle is how long a file counts as changed after a write. A second write
// within one tick of the filesystem's clock leaves its metadata the same.
const settle = 2 * time.Second

// Files remembers how a set of files looked. The zero value has seen nothing.
type Files struct {
	seen    []fs.FileInfo // nil for a file that could not be seen
	failure string
}

// Follow calls load if the files may have changed. After a failure it calls load
// every time, because a fix such as chown leaves the watched metadata as it was.
// outcomeChanged lets the caller log each failure, and its end, only once.
func (f *Files) Follow(load func() error, paths ...string) (outcomeChanged bool, err error) {
	if !f.changed(paths) && f.failure == "" {
		return false, nil
	}
	before := f.failure
	if f.failure, err = "", load(); err != nil {
		f.failure = err.Error()
	}
	return f.failure != before, err
}

// changed must run before the files are read, so that a write during the read is seen next time.
func (f *Files) changed(paths []string) bool {
	changed := len(paths) != len(f.seen)
	if changed {
		f.seen = make([]fs.FileInfo, len(paths))
	}
	for i, path := range paths {
		info, _ := os.Stat(path)
		changed = changed || !same(f.seen[i], info) || info != nil && time.Since(info.ModTime()).Abs() < settle
		f.seen[i] = info
	}
	return changed
}

// Forget makes the next Follow of each set call load.
func Forget(sets ...*Files) {
	for _, f := range sets {
		f.seen = nil
	}
}

func same(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}
