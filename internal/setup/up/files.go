package up

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

// savedFiles are copies, in memory, of some files and small directories.
type savedFiles struct {
	roots   []string
	entries []savedEntry
}

// A savedEntry is a file, a link or a directory. A link's data is its target.
type savedEntry struct {
	path     string
	mode     fs.FileMode
	uid, gid int
	modified time.Time
	data     []byte
}

// saveFiles copies all that is at or under the paths. They need not exist.
func saveFiles(roots []string) (savedFiles, error) {
	saved := savedFiles{roots: slices.Clone(roots)}
	for _, root := range roots {
		if info, err := os.Stat(root); err == nil && info.IsDir() { // it may be reached through a link
			root += "/"
		}
		err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
			var entry savedEntry
			if err == nil {
				entry, err = readEntry(path)
			}
			if errors.Is(err, fs.ErrNotExist) {
				return nil
			}
			saved.entries = append(saved.entries, entry)
			return err
		})
		if err != nil {
			return saved, err
		}
	}
	return saved, nil
}

func readEntry(path string) (savedEntry, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return savedEntry{}, err
	}
	e := savedEntry{path: path, mode: info.Mode(), modified: info.ModTime()}
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		e.uid, e.gid = int(stat.Uid), int(stat.Gid)
	}
	if e.isLink() {
		var target string
		target, err = os.Readlink(path)
		e.data = []byte(target)
	} else if e.mode.IsRegular() {
		e.data, err = os.ReadFile(path)
	}
	return e, err
}

func (e savedEntry) isLink() bool { return e.mode.Type() == fs.ModeSymlink }

// restore puts back what has changed, and then removes what is new. Links come
// after files, so that a program that is reading never follows one to nowhere.
func (s savedFiles) restore() error {
	var errs []error
	for _, links := range []bool{false, true} {
		for _, e := range s.entries {
			if e.isLink() == links {
				errs = append(errs, e.restore())
			}
		}
	}
	now, err := saveFiles(s.roots)
	for _, e := range now.entries {
		if !slices.ContainsFunc(s.entries, func(old savedEntry) bool { return old.path == e.path }) {
			errs = append(errs, os.RemoveAll(e.path))
		}
	}
	return errors.Join(append(errs, err)...)
}

// restoreFiles puts back only the files at the paths.
func (s savedFiles) restoreFiles(paths []string) error {
	var errs []error
	for _, e := range s.entries {
		if slices.Contains(paths, e.path) {
			errs = append(errs, e.restore())
		}
	}
	return errors.Join(errs...)
}

func (e savedEntry) restore() error {
	now, err := readEntry(e.path)
	switch {
	case err == nil && now.mode == e.mode && now.uid == e.uid && now.gid == e.gid && bytes.Equal(now.data, e.data):
		return nil
	case e.isLink():
		err = renameio.Symlink(string(e.data), e.path)
	case e.mode.IsDir():
		err = errors.Join(os.MkdirAll(e.path, e.mode.Perm()), os.Chmod(e.path, e.mode))
	default:
		err = atomicfile.Write(filepath.Dir(e.path), atomicfile.File{Name: filepath.Base(e.path), Data: e.data, Mode: e.mode, Group: e.gid})
	}
	modified := unix.NsecToTimespec(e.modified.UnixNano())
	return errors.Join(err, os.Lchown(e.path, e.uid, e.gid),
		unix.UtimesNanoAt(unix.AT_FDCWD, e.path, []unix.Timespec{modified, modified}, unix.AT_SYMLINK_NOFOLLOW))
}
