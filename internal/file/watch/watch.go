// Package watch reloads files when they change, and keeps their last good content: see Value.
// It polls their metadata. Unlike inotify, polling follows swapped symlinks,
// bind mounts and network filesystems with no special case.
package watch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/healthcert/healthcert/internal/file/stall"
)

// settle is how long a file counts as changed after a write. A second write
// within one tick of the filesystem's clock leaves its metadata the same.
const settle = 2 * time.Second

// Files remembers the metadata of a set of files, for a caller with a loop of its own.
// Unlike a Value it loads in the foreground. The zero value has seen nothing.
type Files struct {
	seen    []fs.FileInfo // nil for a file that could not be seen
	failure error
	// retryAt is when a load that failed is next tried on files that have not changed.
	retryAt time.Time
}

// Follow calls load if the files may have changed. After a failure it calls load again
// and again, because the cause may lie elsewhere, as with an address that is in use.
// outcomeChanged lets the caller log each failure, and its end, only once.
func (f *Files) Follow(load func() error, paths ...string) (outcomeChanged bool, err error) {
	changed := f.changed(paths)
	isResting := time.Now().Before(f.retryAt)
	if !changed && (f.failure == nil || isResting) {
		return false, f.failure
	}
	before, start := f.failure, time.Now()
	f.failure = load()
	f.retryAt = time.Now().Add(restAfter(f.failure, time.Since(start)))
	return fmt.Sprint(f.failure) != fmt.Sprint(before), f.failure
}

// restAfter returns how long to leave a load that failed, so that a large, broken file keeps no core busy.
func restAfter(failure error, took time.Duration) time.Duration {
	const cheap, longest = 5 * time.Millisecond, time.Minute
	const restPerWork = 30
	if took < cheap || errors.Is(failure, stall.ErrNoAnswer) { // waiting costs no work
		return 0
	}
	return min(restPerWork*took, longest)
}

// changed reports whether the files differ from the last call.
// It must run before the files are read, so that a write during the read is seen next time.
func (f *Files) changed(paths []string) bool {
	changed := f.seen == nil || len(paths) != len(f.seen)
	if changed {
		f.seen = make([]fs.FileInfo, len(paths))
	}
	for i, path := range paths {
		var info fs.FileInfo
		if path != "" {
			info, _ = stall.Stat(path)
		}
		justWritten := info != nil && time.Since(info.ModTime()).Abs() < settle
		if justWritten || !same(f.seen[i], info) {
			changed = true
		}
		f.seen[i] = info
	}
	return changed
}

// Forget makes the next Follow of each set call load.
func Forget(sets ...*Files) {
	for _, f := range sets {
		f.seen, f.retryAt = nil, time.Time{}
	}
}

func same(a, b fs.FileInfo) bool {
	if a == nil || b == nil {
		return a == nil && b == nil
	}
	return os.SameFile(a, b) && a.Size() == b.Size() && a.Mode() == b.Mode() && a.ModTime().Equal(b.ModTime())
}
