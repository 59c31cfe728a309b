package rig

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// Write replaces a file in one step, making its directory if needed, and returns its path.
func Write[T string | []byte](t testing.TB, path string, content T) string {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.WriteFile(path+"~", []byte(content), 0o644))
	Must(t, os.Rename(path+"~", path))
	return path
}

// Read returns a file's content.
func Read(t testing.TB, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	Must(t, err)
	return string(data)
}

// Edit replaces text that must be in a file.
func Edit(t testing.TB, path, old, replacement string) {
	t.Helper()
	text := Read(t, path)
	Contains(t, text, old)
	Write(t, path, strings.Replace(text, old, replacement, 1))
}

// Snapshot describes every file under the directories, so that two snapshots
// are equal only if nothing was written in between.
func Snapshot(t testing.TB, dirs ...string) string {
	t.Helper()
	var out strings.Builder
	for _, dir := range dirs {
		Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			info, err := entry.Info()
			if err != nil {
				return err
			}
			fmt.Fprint(&out, path, " ", info.Mode())
			if !info.IsDir() {
				data, _ := os.ReadFile(path) // a link may lead to a directory
				fmt.Fprintf(&out, " %s %.8x", info.ModTime(), sha256.Sum256(data))
			}
			out.WriteString("\n")
			return nil
		}))
	}
	return out.String()
}
