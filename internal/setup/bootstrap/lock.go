package bootstrap

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

// Lock waits until no other command is changing the node with this config. Its file lies beside
// the config until unlock, which also removes the directories that Lock made, if they are still empty.
func (o Options) Lock(ctx context.Context) (unlock func(), err error) {
	dir := filepath.Dir(o.ConfigPath)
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
		lock := flock.New(filepath.Join(dir, "."+filepath.Base(o.ConfigPath)+".lock"), flock.SetPermissions(0o600))
		if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, fmt.Errorf("waiting for another healthcert to release %s: %w", lock.Path(), err)
		}
		// The previous holder may have removed the file between our opening and our locking it.
		held, _ := lock.Stat()
		if current, err := os.Stat(lock.Path()); err == nil && lock.Locked() && os.SameFile(held, current) {
			return func() {
				for _, path := range append([]string{lock.Path()}, made...) {
					_ = os.Remove(path) // fails for a directory that now has files
				}
				_ = lock.Close()
			}, nil
		}
		_ = lock.Close()
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
