package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/filelock"
)

// Lock waits until no other command is changing the node with this config. Its file lies beside
// the config until unlock, which also removes the directories that Lock made, if they are still empty.
func (o Options) Lock(ctx context.Context) (unlock func(), err error) {
	dir := filepath.Dir(o.ConfigPath)
	lockFile := filepath.Join(dir, "."+filepath.Base(o.ConfigPath)+".lock")
	if writable := checkDirWritable(dir) == nil; o.DryRun || !writable { // planning says so if something must be written there
		return func() {}, nil
	}
	var made []string
	for missing := dir; isMissing(missing); missing = filepath.Dir(missing) {
		made = append(made, missing)
	}
	for {
		if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
		lock, err := filelock.File(ctx, lockFile)
		if errors.Is(err, fs.ErrNotExist) { // the previous holder has just removed the directory
			continue
		} else if err != nil {
			return nil, fmt.Errorf("waiting for another healthcert: %w", err)
		}
		// The previous holder may have removed the file between our opening and our locking it.
		held, _ := lock.Stat()
		if current, err := os.Stat(lockFile); err == nil && os.SameFile(held, current) {
			return func() {
				for _, path := range append([]string{lockFile}, made...) {
					_ = os.Remove(path) // fails for a directory that now has files
				}
				lock.Unlock()
			}, nil
		}
		lock.Unlock()
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
