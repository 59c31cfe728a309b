package node

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

// A snapshot is a copy, in memory, of one file or of a whole small directory.
// It works within an os.Root, so no link can lead it outside that directory.
type snapshot struct {
	dir string
	// name is the file's, or "." for the whole directory.
	name string
	// dirInfo is nil if the directory did not exist.
	dirInfo fs.FileInfo
	entries []entry
}

// An entry is a file, a link or a directory. A link's data is its target.
type entry struct {
	name string
	info fs.FileInfo
	data []byte
}

func snapshotDir(path string) (*snapshot, error) { return takeSnapshot(path, ".") }

func snapshotFile(path string) (*snapshot, error) {
	target, err := atomicfile.Target(path)
	if err != nil {
		return nil, err
	}
	return takeSnapshot(filepath.Dir(target), filepath.Base(target))
}

func takeSnapshot(dir, name string) (*snapshot, error) {
	s := &snapshot{dir: dir, name: name}
	root, err := os.OpenRoot(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err != nil {
		return nil, err
	}
	defer root.Close()
	s.dirInfo, err = root.Stat(".")
	if err != nil {
		return nil, err
	}
	s.entries, err = readEntries(root, name)
	return s, err
}

// readEntries reads top and everything under it. It skips whatever is missing.
func readEntries(root *os.Root, top string) (entries []entry, err error) {
	err = fs.WalkDir(root.FS(), top, func(name string, _ fs.DirEntry, err error) error {
		var e entry
		if err == nil {
			e, err = readEntry(root, name)
		}
		if err == nil {
			entries = append(entries, e)
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return err
	})
	return entries, err
}

func readEntry(root *os.Root, name string) (entry, error) {
	info, err := root.Lstat(name)
	if err != nil {
		return entry{}, err
	}
	e := entry{name: name, info: info}
	switch {
	case e.isLink():
		var target string
		target, err = root.Readlink(name)
		e.data = []byte(target)
	case info.Mode().IsRegular():
		e.data, err = root.ReadFile(name)
	}
	return e, err
}

func (e entry) isLink() bool { return e.info.Mode().Type() == fs.ModeSymlink }

// ownerOf returns the user and the group that own a file, or -1 if they are unknown.
func ownerOf(info fs.FileInfo) (uid, gid int) {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Uid), int(stat.Gid)
	}
	return -1, -1
}

// restore puts back what has changed, and then removes what is new.
func (s *snapshot) restore(ctx context.Context) error {
	if s.dirInfo == nil {
		err := os.RemoveAll(filepath.Join(s.dir, s.name))
		_ = os.Remove(s.dir) // fails if something else is there now
		return err
	}
	root, err := os.OpenRoot(s.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	info, err := root.Stat(".")
	if err != nil || !os.SameFile(info, s.dirInfo) {
		return fmt.Errorf("%s has been replaced, so it is left as it is", s.dir)
	}
	if s.name == "." { // a renewer may be writing here
		locked, err := atomicdir.Lock(ctx, s.dir, s.dirInfo.Mode())
		if err != nil {
			return err
		}
		defer locked.Unlock()
	}
	return s.restoreEntries(root)
}

func (s *snapshot) restoreEntries(root *os.Root) error {
	now, err := readEntries(root, s.name)
	errs := []error{err}
	var files, links []entry
	for _, e := range s.entries {
		if e.isLink() {
			links = append(links, e)
		} else {
			files = append(files, e)
		}
	}
	// Links come last, so that a program that is reading never follows a link to a missing file.
	for _, e := range slices.Concat(files, links) {
		if !slices.ContainsFunc(now, e.equals) {
			errs = append(errs, e.restore(root))
		}
	}
	for _, e := range now {
		if !slices.ContainsFunc(s.entries, func(old entry) bool { return old.name == e.name }) {
			errs = append(errs, root.RemoveAll(e.name))
		}
	}
	return errors.Join(errs...)
}

func (e entry) equals(other entry) bool {
	_, gid := ownerOf(e.info)
	_, otherGID := ownerOf(other.info)
	hasSameAccess := e.info.Mode() == other.info.Mode() && gid == otherGID
	return e.name == other.name && hasSameAccess && bytes.Equal(e.data, other.data)
}

func (e entry) restore(root *os.Root) (err error) {
	uid, gid := ownerOf(e.info)
	switch {
	case e.info.IsDir():
		err = errors.Join(root.MkdirAll(e.name, e.info.Mode().Perm()), root.Chmod(e.name, e.info.Mode()))
	case e.isLink():
		err = atomicdir.Relink(root, string(e.data), e.name)
	default:
		err = atomicfile.WriteIn(root, atomicfile.File{Name: e.name, Data: e.data, Mode: e.info.Mode(), Group: gid})
	}
	if err != nil {
		return err
	}
	return errors.Join(root.Lchown(e.name, uid, gid), e.restoreTime(root))
}

// restoreTime sets the entry's modification time. It does not use root.Chtimes, which would follow a link.
func (e entry) restoreTime(root *os.Root) error {
	parent, err := root.Open(filepath.Dir(e.name))
	if err != nil {
		return err
	}
	defer parent.Close()
	modified := unix.NsecToTimespec(e.info.ModTime().UnixNano())
	times := []unix.Timespec{modified, modified}
	return unix.UtimesNanoAt(int(parent.Fd()), filepath.Base(e.name), times, unix.AT_SYMLINK_NOFOLLOW)
}
