// Package atomicfile replaces one file in one step, with an exact mode and group.
package atomicfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"time"

	"github.com/google/renameio/v2"
)

// A File is the name, content and permissions of a file to write.
type File struct {
	Name string
	Data []byte
	Mode fs.FileMode
	// Group is a group ID, or NoGroup.
	Group int
	// Unlinked tells atomicdir to make no link to the file beside "current".
	Unlinked bool
}

// NoGroup leaves a file in its writer's own group.
const NoGroup = -1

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

// Public returns a file that anyone may read.
func Public(name string, data []byte) File {
	return File{Name: name, Data: data, Mode: 0o644, Group: NoGroup}
}

// Private returns a file that only its owner and the given group may read.
func Private(name string, data []byte, groupID int) File {
	if groupID == NoGroup {
		return File{Name: name, Data: data, Mode: 0o600, Group: NoGroup}
	}
	return File{Name: name, Data: data, Mode: 0o640, Group: groupID}
}

// Write replaces a single plain file in dir with one rename.
func Write(dir string, file File) error {
	path := filepath.Join(dir, file.Name)
	_ = RemoveLeftovers(path, time.Minute) // a leftover that stays must not stop the write
	err := replace(path, file, renameio.WithTempDir(dir))
	if err == nil {
		err = SyncDir(dir)
	}
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, err)
	}
	return nil
}

// WriteIn is Write for a directory that another user may change meanwhile. It writes nothing outside root.
func WriteIn(root *os.Root, file File) error {
	if err := replace(file.Name, file, renameio.WithRoot(root)); err != nil {
		return fmt.Errorf("writing %s: %w", filepath.Join(root.Name(), file.Name), err)
	}
	return nil
}

func replace(path string, file File, where renameio.Option) error {
	pending, err := renameio.NewPendingFile(path, where)
	if err != nil {
		return err
	}
	defer pending.Cleanup() //nolint:errcheck // a later Write removes a leftover
	if err := Fill(pending.File, file); err != nil {
		return err
	}
	return pending.CloseAtomicallyReplace()
}

// Fill sets a new file's group and mode, whatever the umask, and then writes its content. It does not sync.
func Fill(f *os.File, file File) error {
	if file.Group != NoGroup {
		if err := f.Chown(-1, file.Group); err != nil {
			return err
		}
	}
	if err := f.Chmod(file.Mode); err != nil {
		return err
	}
	_, err := f.Write(file.Data)
	return err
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
	return SyncDir(parent)
}

// SyncDir makes the entries of a directory survive a power cut.
func SyncDir(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
