package atomicdir

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

// IsGeneration reports whether name is one that Replace gives to a generation.
func IsGeneration(name string) bool {
	id, found := strings.CutPrefix(name, generationPrefix)
	raw, err := hex.DecodeString(id)
	return found && err == nil && len(raw) == idSize
}

// InUse reports whether dir holds a lock file or a generation from this package.
func InUse(dir string) bool {
	entries, _ := os.ReadDir(dir) // an unreadable directory counts as not in use
	isOurs := func(e fs.DirEntry) bool { return e.Name() == lockFile || IsGeneration(e.Name()) }
	return slices.ContainsFunc(entries, isOurs)
}

// Linked reports whether name in dir is the link through Current that Replace makes.
func Linked(dir, name string) bool {
	target, err := os.Readlink(filepath.Join(dir, name))
	return err == nil && target == filepath.Join(Current, name)
}

// Resolve returns the path of the generation in use, whose files never change.
func Resolve(dir string) (string, error) {
	generation, err := os.Readlink(filepath.Join(dir, Current))
	if err != nil {
		return "", err
	}
	if !IsGeneration(generation) {
		return "", fmt.Errorf("%s points outside its generations, at %q", filepath.Join(dir, Current), generation)
	}
	return filepath.Join(dir, generation), nil
}

// HasPrevious reports whether dir holds a generation besides the one in use.
func HasPrevious(dir string) bool {
	current, err := Resolve(dir)
	entries, _ := os.ReadDir(dir) // an unreadable directory counts as having none
	isPrevious := func(e fs.DirEntry) bool { return IsGeneration(e.Name()) && e.Name() != filepath.Base(current) }
	return err == nil && slices.ContainsFunc(entries, isPrevious)
}

// Holds reports whether dir is as a finished Replace with these files leaves it. It is false
// if a file is damaged, or if a crash has left a link behind. Another Replace repairs both.
func Holds(dir string, files []atomicfile.File) bool {
	wanted := make(map[string]bool, len(files))
	for _, f := range files {
		data, err := os.ReadFile(filepath.Join(dir, Current, f.Name))
		if err != nil || !bytes.Equal(data, f.Data) {
			return false
		}
		if !f.Unlinked && !Linked(dir, f.Name) {
			return false
		}
		wanted[f.Name] = true
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return false
	}
	for _, entry := range entries {
		name := entry.Name()
		isStaleLink := !wanted[name] && Linked(dir, name)
		if name == tempLink || isStaleLink {
			return false
		}
	}
	return true
}
