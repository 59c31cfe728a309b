package atomicfile

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/gofrs/flock"
)

const retryInterval = 20 * time.Millisecond

// A Lock is held until Unlock, or until the process ends.
type Lock struct{ file *flock.Flock }

// LockFile waits until no one else holds the file at path, which it creates if needed. Only the
// owner may open that file. Otherwise any reader could take the lock and block every writer.
func LockFile(ctx context.Context, path string) (Lock, error) {
	return acquire(ctx, flock.New(path, flock.SetPermissions(0o600)))
}

// LockDir locks a directory itself, and so leaves no file behind. Anyone who can read it can hold this lock.
func LockDir(ctx context.Context, path string) (Lock, error) {
	return acquire(ctx, flock.New(path, flock.SetFlag(os.O_RDONLY)))
}

func acquire(ctx context.Context, file *flock.Flock) (Lock, error) {
	if _, err := file.TryLockContext(ctx, retryInterval); err != nil {
		return Lock{}, fmt.Errorf("locking %s: %w", file.Path(), err)
	}
	return Lock{file}, nil
}

// Stat describes the file that is held, which may no longer be the one at its path.
func (l Lock) Stat() (fs.FileInfo, error) { return l.file.Stat() }

// Unlock releases the lock. Closing the file does so even if it reports an error.
func (l Lock) Unlock() { _ = l.file.Close() }
