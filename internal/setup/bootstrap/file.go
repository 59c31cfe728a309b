package bootstrap

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/group"
)

// A plannedFile is a path with the content and permissions that it should have.
type plannedFile struct {
	path string
	atomicfile.File
}

func publicFile(path string, data []byte) plannedFile {
	return plannedFile{path, atomicfile.Public(filepath.Base(path), data)}
}

// readPlannedFile returns a file as it is on disk.
func readPlannedFile(path string) (plannedFile, error) {
	info, err := os.Stat(path)
	if err != nil {
		return plannedFile{}, err
	}
	data, err := os.ReadFile(path)
	return plannedFile{path, atomicfile.File{Name: filepath.Base(path), Data: data, Mode: info.Mode().Perm(), Group: groupOf(info)}}, err
}

func paths(files []plannedFile) (paths []string) {
	for _, f := range files {
		paths = append(paths, f.path)
	}
	return paths
}

func (f plannedFile) isSecret() bool { return f.Mode&0o004 == 0 }

func (f plannedFile) hasSameContent() bool {
	old, err := os.ReadFile(f.path)
	return err == nil && bytes.Equal(old, f.Data)
}

// isUpToDate reports whether the file on disk needs no rewriting. A secret file must also
// have the planned mode and group; those of a public file are the operator's to change.
func (f plannedFile) isUpToDate() bool {
	info, err := os.Stat(f.path)
	if err != nil || !f.hasSameContent() {
		return false
	}
	return !f.isSecret() || info.Mode().Perm() == f.Mode && (f.Group == group.None || groupOf(info) == f.Group)
}

func (f plannedFile) write() error {
	if err := atomicfile.MkdirAll(filepath.Dir(f.path), 0o755); err != nil {
		return err
	}
	return atomicfile.Write(filepath.Dir(f.path), f.File)
}

func groupOf(info fs.FileInfo) int {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return int(stat.Gid)
	}
	return group.None
}

// checkDirWritable checks that this user can create files in dir, or create dir if it is missing.
func checkDirWritable(dir string) error {
	err := unix.Access(dir, unix.W_OK|unix.X_OK)
	if parent := filepath.Dir(dir); errors.Is(err, fs.ErrNotExist) && parent != dir {
		return checkDirWritable(parent)
	}
	return err
}
