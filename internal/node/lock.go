package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/renewer"
)

// A lock keeps two commands from changing one node at once.
//
// The lock file lies beside the config, and holds the path of the state directory. It is removed on release, unless
// that directory has the record or a secret and there is no config. Then "down --purge" needs it to find them.
type lock struct {
	configPath string
	held       *atomicfile.Lock
	// made are the directories that were made for the file, the deepest first.
	made []string
}

func lockPath(configPath string) string {
	return filepath.Join(filepath.Dir(configPath), "."+filepath.Base(configPath)+".lock")
}

// stateDirInLock returns the state directory that the lock file names, or "".
func stateDirInLock(configPath string) string {
	text, _ := os.ReadFile(lockPath(configPath)) // there is usually none
	return string(text)
}

// takeLock waits until no other command holds the lock.
// It locks nothing in a dry run, or where this user could change nothing anyway.
func takeLock(ctx context.Context, r Request) (*lock, error) {
	l := &lock{configPath: r.ConfigPath}
	dir := filepath.Dir(r.ConfigPath)
	mayWrite := CanWriteIn(dir) == nil
	if r.DryRun || !mayWrite {
		return l, nil
	}
	for missing := dir; isMissing(missing); missing = filepath.Dir(missing) {
		l.made = append(l.made, missing)
	}
	for {
		if err := atomicfile.MkdirAll(dir, 0o755); err != nil {
			return nil, err
		}
		held, err := atomicfile.LockFile(ctx, lockPath(r.ConfigPath))
		if errors.Is(err, fs.ErrNotExist) { // the previous holder has just removed the directory
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("waiting for another healthcert: %w", err)
		}
		// The previous holder may have removed the file between our opening and our locking it.
		ours, _ := held.Stat()
		current, err := os.Stat(lockPath(r.ConfigPath))
		if err == nil && os.SameFile(ours, current) {
			l.held = &held
			return l, nil
		}
		held.Unlock()
	}
}

// noteStateDir writes the path of the state directory into the lock file.
func (l *lock) noteStateDir(stateDir string) error {
	if l.held == nil || stateDirInLock(l.configPath) == stateDir {
		return nil
	}
	return os.WriteFile(lockPath(l.configPath), []byte(stateDir), 0o600)
}

func (l *lock) release() {
	if l.held == nil {
		return
	}
	defer l.held.Unlock()
	stateDir := stateDirInLock(l.configPath)
	has := func(path string) bool { return stateDir != "" && !isMissing(path) }
	hasState := has(recordPath(stateDir)) || has(filepath.Join(stateDir, renewer.UnwrapDir))
	if hasState && isMissing(l.configPath) {
		return
	}
	for _, path := range append([]string{lockPath(l.configPath)}, l.made...) {
		_ = os.Remove(path) // fails for a directory that now has files
	}
}

func isMissing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}

// CanWriteIn returns an error unless this user can create files in dir, or create dir if it is missing.
func CanWriteIn(dir string) error {
	err := unix.Access(dir, unix.W_OK|unix.X_OK)
	parent := filepath.Dir(dir)
	if errors.Is(err, fs.ErrNotExist) && parent != dir {
		return CanWriteIn(parent)
	}
	return err
}
