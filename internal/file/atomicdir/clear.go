package atomicdir

import (
	"errors"
	"io/fs"
	"os"
)

// Clear removes all that this package has written in a directory, and leaves any other file.
func Clear(path string) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	d := &Dir{root: root}
	if err := d.removeEach(func(name string) bool {
		return IsGeneration(name) || name == Current || name == tempLink || Linked(path, name)
	}); err != nil {
		return err
	}
	// The lock file goes last, so that InUse still finds a directory that a crash has left half cleared.
	if err := root.Remove(lockFile); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
