package atomicfile_test

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWritingThroughLinks(t *testing.T) {
	dir := t.TempDir()
	link := func(name, target string) string {
		rig.Must(t, os.Symlink(target, filepath.Join(dir, name)))
		return filepath.Join(dir, name)
	}
	rig.Write(t, filepath.Join(dir, "a/b/other"), "")
	link("short", "a/b")
	link("a/b/dangling", "../file")
	path := link("first", "short/dangling")
	rig.Must(t, atomicfile.WriteThrough(path, []byte("new")))
	rig.Equal(t, rig.Read(t, filepath.Join(dir, "a/file")), "new")

	rig.Fails(t, atomicfile.WriteThrough(link("loop", "loop"), nil), "too many levels")
	rig.Fails(t, atomicfile.WriteThrough(link("lost", "missing/file"), nil), "cannot be reached")
	rig.Fails(t, atomicfile.WriteThrough(filepath.Join(dir, "short"), nil), "not a regular file")

	rig.NeedRoot(t)
	rig.Must(t, os.Lchown(path, 61001, -1))
	rig.Fails(t, atomicfile.WriteThrough(path, nil), "belongs to user ID 61001")
	rig.Equal(t, rig.Read(t, path), "new")
}

func TestAWriteRemovesOnlyOldLeftoversOfItsOwn(t *testing.T) {
	dir := t.TempDir()
	const leftover, inFlight = ".file5577006791947779410", ".file8674665223082153551"
	stays := map[string]bool{leftover: false, inFlight: true, ".file20300131": true, ".file.before-upgrade": true, "5577006791947779410": true}
	for name := range stays {
		if path := rig.Write(t, filepath.Join(dir, name), "x"); name != inFlight {
			rig.Must(t, os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)))
		}
	}
	rig.Must(t, atomicfile.Write(dir, atomicfile.Public("file", nil)))
	for name, want := range stays {
		if _, err := os.Stat(filepath.Join(dir, name)); (err == nil) != want {
			t.Errorf("%s: %v", name, err)
		}
	}
}
