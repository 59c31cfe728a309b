package atomicdir

import (
	"bytes"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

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
		if name == tempLink || !wanted[name] && Linked(dir, name) {
			return false
		}
	}
	return true
}
