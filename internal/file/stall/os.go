package stall

import (
	"errors"
	"io/fs"
	"os"
	"time"
)

// Patience is how long a filesystem may take to answer. A disk under load stays well within it.
const Patience = 5 * time.Second

// Stat is os.Stat within Patience.
func Stat(path string) (fs.FileInfo, error) { return onPath("stat", path, os.Stat) }

// ReadDir is os.ReadDir within Patience.
func ReadDir(path string) ([]fs.DirEntry, error) { return onPath("list", path, os.ReadDir) }

func onPath[T any](op, path string, call func(string) (T, error)) (T, error) {
	value, err := Call(op+" "+path, Patience, func() (T, error) { return call(path) })
	if errors.Is(err, ErrNoAnswer) {
		err = &fs.PathError{Op: op, Path: path, Err: err}
	}
	return value, err
}
