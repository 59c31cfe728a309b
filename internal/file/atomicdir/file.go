package atomicdir

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"

	"github.com/google/renameio/v2"
)

// WriteFile replaces a single plain file in dir with one rename.
func WriteFile(dir string, file File) error {
	path := filepath.Join(dir, file.Name)
	pending, err := renameio.NewPendingFile(path, renameio.WithTempDir(dir))
	if err == nil {
		defer pending.Cleanup() //nolint:errcheck // a leftover is hidden and harmless
		if err = fill(pending.File, file); err == nil {
			err = pending.CloseAtomicallyReplace()
		}
	}
	if err == nil {
		err = syncDir(dir)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// fill gives a new 0600 file its group and mode, whatever the umask, before its first byte.
func fill(f *os.File, file File) error {
	if file.Group != NoGroup {
		if err := f.Chown(-1, file.Group); err != nil {
			return err
		}
	}
	if err := f.Chmod(file.Mode); err != nil {
		return err
	}
	if _, err := f.Write(file.Data); err != nil || file.Unsynced {
		return err
	}
	return f.Sync()
}

// MkdirAll creates path with the given mode and missing parents with 0755,
// whatever the umask. It leaves existing directories as they are.
func MkdirAll(path string, mode fs.FileMode) error {
	path = filepath.Clean(path)
	if info, err := os.Stat(path); err == nil {
		if !info.IsDir() {
			return fmt.Errorf("%s is not a directory; move it away or name another place", path)
		}
		return nil
	}
	parent := filepath.Dir(path)
	if parent != path {
		if err := MkdirAll(parent, 0o755); err != nil {
			return err
		}
	}
	if err := os.Mkdir(path, mode); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	if err := os.Chmod(path, mode); err != nil {
		return err
	}
	return syncDir(parent)
}

func syncDir(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// LookupGroup returns the ID of a group given by name or number, and NoGroup for "".
func LookupGroup(name string) (int, error) {
	if name == "" {
		return NoGroup, nil
	}
	if id, err := strconv.Atoi(name); err == nil && id >= 0 {
		return id, nil
	}
	group, err := user.LookupGroup(name)
	if err != nil {
		return NoGroup, fmt.Errorf("group %q is not in /etc/group; create it, or give its number", name)
	}
	return strconv.Atoi(group.Gid)
}
