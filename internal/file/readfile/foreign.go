package readfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/stall"
)

// ErrForeignLink is wrapped by the error for a link that leads where its owner may not read.
var ErrForeignLink = errors.New("leads to a file that this user cannot read")

// Foreign is Text for a file in a directory that another user may own. It follows a link of that user's, in any
// component of the path, only to a file that the user could read too. Links that belong to root or to
// this process's user are always followed. It reads only regular files.
func Foreign(path string, limit Limit) ([]byte, error) {
	data, err := ForeignBytes(path, limit)
	return Decode(data), err
}

// ForeignBytes is Foreign without Decode.
func ForeignBytes(path string, limit Limit) ([]byte, error) {
	data, err := stall.Call("read foreign "+path, stall.Patience, func() ([]byte, error) {
		f, err := openForeign(path)
		if err != nil {
			return nil, err
		}
		defer f.Close()
		return readOpened(f, limit)
	})
	if err != nil {
		return nil, readError(path, limit, err)
	}
	return data, nil
}

// maxLinks is the kernel's limit on the links in one path.
const maxLinks = 40

// A walk resolves a path one name at a time. It opens each name relative to the directory before it, never lets
// the kernel follow a link, and checks what it has opened. So nothing can be swapped between a check and the read.
type walk struct {
	dir     int // a descriptor
	dirPath string
	// foreign holds the links of other users that have been followed.
	foreign []foreignLink
	// links counts all the links that have been followed.
	links int
}

func openForeign(path string) (*os.File, error) {
	w := walk{dir: unix.AT_FDCWD}
	defer w.leave()
	names := split(path)
	if !filepath.IsAbs(path) {
		names = append([]string{"."}, names...)
	}
	for {
		name, rest := names[0], names[1:]
		stat, target, err := w.inspect(name)
		switch {
		case err != nil:
			return nil, err
		case stat.Mode&unix.S_IFMT == unix.S_IFLNK:
			err = w.noteLink(name, stat.Uid)
			names = append(split(target), rest...)
		case len(rest) > 0:
			err = w.enter(name)
			names = rest
		default:
			return w.open(name, stat)
		}
		if err != nil {
			return nil, err
		}
	}
}

// inspect describes a name in the current directory, which the owner of each foreign link must be able to search.
func (w *walk) inspect(name string) (stat unix.Stat_t, target string, err error) {
	if name != "/" {
		if err := w.checkAccess(w.dir, unix.S_IXOTH); err != nil {
			return stat, "", err
		}
	}
	return inspect(w.dir, name)
}

// noteLink counts a link that is about to be followed, and remembers it if it is another user's.
func (w *walk) noteLink(name string, owner uint32) error {
	w.links++
	if w.links > maxLinks {
		return unix.ELOOP
	}
	if owner != 0 && int(owner) != os.Geteuid() {
		w.foreign = append(w.foreign, newForeignLink(filepath.Join(w.dirPath, name), owner))
	}
	return nil
}

// split returns a path's names, of which the first is "/" if the path is absolute.
func split(path string) []string {
	names := strings.FieldsFunc(path, func(r rune) bool { return r == '/' })
	if filepath.IsAbs(path) {
		return append([]string{"/"}, names...)
	} else if len(names) == 0 {
		return []string{""} // which does not exist
	}
	return names
}

func (w *walk) enter(name string) error {
	next, err := openAt(w.dir, name, searchOnly|unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	w.leave()
	if name == "/" {
		w.dirPath = ""
	}
	w.dir, w.dirPath = next, filepath.Join(w.dirPath, name)
	return nil
}

func (w *walk) leave() {
	if w.dir != unix.AT_FDCWD {
		_ = unix.Close(w.dir)
	}
}

// open opens the last name of the path. It checks the file's type before, since merely opening
// a device can have an effect, and again after, since the file may have been replaced meanwhile.
func (w *walk) open(name string, inspected unix.Stat_t) (*os.File, error) {
	if err := checkRegular(inspected); err != nil {
		return nil, err
	}
	fd, err := openAt(w.dir, name, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY)
	if err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	err = unix.Fstat(fd, &stat)
	if err == nil {
		err = errors.Join(checkRegular(stat), w.checkAccess(fd, unix.S_IROTH))
	}
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), name), nil
}

func openAt(dir int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(dir, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
		if !errors.Is(err, unix.EINTR) {
			return fd, err
		}
	}
}

func readLink(dir int, name string) (string, error) {
	target := make([]byte, unix.PathMax)
	n, err := unix.Readlinkat(dir, name, target)
	return string(target[:max(n, 0)]), err
}

func checkRegular(stat unix.Stat_t) error {
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return nil
	case unix.S_IFDIR:
		return unix.EISDIR
	}
	return errors.New("it is a pipe or a device; put a regular file there")
}

// checkAccess demands that the owner of each foreign link has a permission, given as the mode's bit for others.
func (w *walk) checkAccess(fd int, permission fs.FileMode) error {
	for _, link := range w.foreign {
		var stat unix.Stat_t
		if err := unix.Fstat(fd, &stat); err != nil {
			return err
		}
		if !link.ownerHas(permission, stat) {
			const fix = `if the link is right, give it to root with "chown -h"`
			return fmt.Errorf("the link %s belongs to user ID %d, and %w; %s",
				link.path, link.owner, ErrForeignLink, fix)
		}
	}
	return nil
}

type foreignLink struct {
	path  string
	owner uint32
	// groups holds the IDs of the owner's groups. It is empty if the owner cannot be looked up.
	groups []string
}

func newForeignLink(path string, owner uint32) foreignLink {
	link := foreignLink{path: path, owner: owner}
	if account, err := user.LookupId(fmt.Sprint(owner)); err == nil {
		link.groups, _ = account.GroupIds()
	}
	return link
}

// ownerHas goes by the file's mode, and reads no ACL.
func (l foreignLink) ownerHas(permission fs.FileMode, file unix.Stat_t) bool {
	if slices.Contains(l.groups, strconv.FormatUint(uint64(file.Gid), 10)) {
		permission <<= 3 // from the bit for others to the bit for the group
	}
	return file.Uid == l.owner || fs.FileMode(file.Mode)&permission != 0 // a file's owner can change its mode
}
