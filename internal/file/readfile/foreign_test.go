package readfile_test

import (
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/test/rig"
)

// A tree has a directory "theirs" that belongs to a lesser user, beside files of root's.
type tree struct {
	t        *testing.T
	dir      string
	uid, gid int
}

func newTree(t *testing.T) tree {
	rig.NeedRoot(t)
	nobody, err := user.Lookup("nobody")
	rig.Must(t, err)
	tr := tree{t: t, dir: rig.Dir(t)}
	tr.uid, _ = strconv.Atoi(nobody.Uid)
	tr.gid, _ = strconv.Atoi(nobody.Gid)
	tr.file("theirs/roots", 0, 0, 0o600)
	tr.file("open/public", 0, 0, 0o644)
	tr.file("open/secret", 0, 0, 0o600)
	tr.file("open/own", tr.uid, 0, 0o600)
	tr.file("open/shared", 0, tr.gid, 0o640)
	tr.file("open/other-group", 0, 0, 0o640)
	tr.file("closed/public", 0, 0, 0o644)
	rig.Must(t, os.Chmod(tr.path("open"), 0o755))
	rig.Must(t, os.Chmod(tr.path("closed"), 0o700))
	rig.Must(t, os.Chown(tr.path("theirs"), tr.uid, tr.gid))
	return tr
}

func (tr tree) path(name string) string { return filepath.Join(tr.dir, name) }

func (tr tree) file(name string, uid, gid int, mode fs.FileMode) {
	path := rig.Write(tr.t, tr.path(name), name)
	rig.Must(tr.t, errors.Join(os.Chown(path, uid, gid), os.Chmod(path, mode)))
}

func (tr tree) link(name, target string, owner int) {
	rig.Must(tr.t, errors.Join(os.Symlink(target, tr.path(name)), os.Lchown(tr.path(name), owner, 0)))
}

func TestForeignFollowsALesserUsersLinkOnlyToWhatThatUserCanRead(t *testing.T) {
	tr := newTree(t)
	tr.link("open/roots-link", "secret", 0)
	tr.link("theirs/hop", "../open/secret", tr.uid)
	for i, c := range []struct {
		target, below string
		want          string // what the file holds
		readable      bool
	}{
		{"../open/public", "", "open/public", true},
		{tr.path("open/own"), "", "open/own", true},
		{"../open/shared", "", "open/shared", true},
		{"../open", "/public", "open/public", true},
		{"roots", "", "theirs/roots", false},
		{tr.path("open/secret"), "", "open/secret", false},
		{"../open/other-group", "", "open/other-group", false},
		{"../closed/public", "", "closed/public", false},
		{"../closed", "/public", "closed/public", false},
		{"../open", "/secret", "open/secret", false},
		{"../open/roots-link", "", "open/secret", false},
	} {
		roots, theirs := "theirs/root-"+strconv.Itoa(i), "theirs/user-"+strconv.Itoa(i)
		tr.link(roots, c.target, 0)
		tr.link(theirs, c.target, tr.uid)
		data, err := readfile.Foreign(tr.path(roots)+c.below, readfile.MaxSecret)
		rig.Must(t, err)
		rig.Equal(t, string(data), c.want)

		data, err = readfile.Foreign(tr.path(theirs)+c.below, readfile.MaxSecret)
		if c.readable {
			rig.Must(t, err)
			rig.Equal(t, string(data), c.want)
		} else {
			rig.Fails(t, err, "the link "+tr.path(theirs)+" belongs to user ID")
			rig.Equal(t, errors.Is(err, readfile.ErrForeignLink) && len(data) == 0, true)
		}
	}
	tr.link("open/through-theirs", "../theirs/hop", 0)
	_, err := readfile.Foreign(tr.path("open/through-theirs"), readfile.MaxSecret)
	rig.Fails(t, err, "theirs/hop belongs to user ID")
}

func TestForeignWhileAFileAndALinkChangePlaces(t *testing.T) {
	tr := newTree(t)
	tr.file("theirs/file", tr.uid, tr.gid, 0o600)
	tr.link("theirs/link", "../open/secret", tr.uid)
	var done atomic.Bool
	var swapping sync.WaitGroup
	swapping.Go(func() {
		for !done.Load() {
			for _, name := range []string{"theirs/file", "theirs/link"} {
				_ = os.Link(tr.path(name), tr.path("theirs/next"))
				_ = os.Rename(tr.path("theirs/next"), tr.path("theirs/key"))
			}
		}
	})
	defer swapping.Wait()
	defer done.Store(true)
	for read, refused := 0, 0; read < 1000 || refused < 1000; {
		if data, err := readfile.Foreign(tr.path("theirs/key"), readfile.MaxSecret); err == nil {
			rig.Equal(t, string(data), "theirs/file")
			read++
		} else {
			refused++
		}
	}
}

func TestForeignReadsLikeText(t *testing.T) {
	t.Chdir(t.TempDir())
	rig.Write(t, "dir/file", "\ufeffa\r\n")
	rig.Must(t, errors.Join(os.Symlink("loop", "loop"), syscall.Mkfifo("pipe", 0o600)))
	data, err := readfile.Foreign("./dir//../dir/file", readfile.MaxSecret)
	rig.Must(t, err)
	rig.Equal(t, string(data), "a\n")
	for path, why := range map[string]string{
		"dir/file": "over the limit", "dir": "is a directory", "/": "is a directory", "dir/file/x": "not a directory",
		"loop": "too many levels", "pipe": "is a pipe", "": "no such file",
	} {
		_, err := readfile.Foreign(path, 2)
		rig.Fails(t, err, why)
	}
	_, err = readfile.Foreign("missing", readfile.MaxSecret)
	rig.Equal(t, errors.Is(err, fs.ErrNotExist), true)
}
