// Package atomicdir replaces a set of files in one step, without replacing the
// directory that holds them, so the directory can be bind-mounted.
//
// Each file is a symlink through "current" into a generation directory:
//
//	cert.pem -> current/cert.pem
//	current  -> gen-3f9a1c0b7d2e4a65
//
// A generation is written and synced in full before one rename makes it current.
// The package knows nothing of what the files mean.
package atomicdir

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/file/atomicfile"
)

const (
	// Current is the link to the generation in use.
	Current = "current"

	generationPrefix = "gen-"
	idSize           = 8 // bytes in the ID of a generation
	lockFile         = ".lock"
	tempLink         = ".next"
)

// A Dir is a directory whose lock is held.
type Dir struct {
	root *os.Root
	lock atomicfile.Lock
	// AfterStep, if set, runs after each change to the filesystem. Tests use it to
	// simulate a crash at that point.
	AfterStep func()
}

// Lock creates the directory with the given mode if it is missing, and waits
// until no other writer holds it.
func Lock(ctx context.Context, path string, mode fs.FileMode) (*Dir, error) {
	if err := atomicfile.MkdirAll(path, mode); err != nil {
		return nil, err
	}
	lock, err := atomicfile.LockFile(ctx, filepath.Join(path, lockFile))
	if err != nil {
		return nil, err
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		lock.Unlock()
		return nil, err
	}
	return &Dir{root: root, lock: lock}, nil
}

// Unlock releases the directory.
func (d *Dir) Unlock() {
	_ = d.root.Close() // no writes are buffered
	d.lock.Unlock()
}

// Replace makes files the directory's content. After a failure or a crash,
// either all the old files or all the new ones are in place.
func (d *Dir) Replace(files []atomicfile.File) error {
	var id [idSize]byte
	_, _ = rand.Read(id[:]) // never fails
	return d.ReplaceAs(id, files)
}

// ReplaceAs is Replace with a chosen ID for the generation, so that equal
// content can give equal trees.
func (d *Dir) ReplaceAs(id [idSize]byte, files []atomicfile.File) error {
	previous, _ := d.root.Readlink(Current)
	if previous == generationPrefix+hex.EncodeToString(id[:]) {
		id[0]++ // the generation in use is never written to
	}
	generation := generationPrefix + hex.EncodeToString(id[:])

	// Remove old generations first, to make room on a full disk. The one in use is kept
	// until the next Replace, for readers that have just resolved its path.
	err := d.prune(previous)
	if err == nil {
		err = d.write(generation, files)
	}
	if err == nil {
		err = d.publish(generation, files)
	}
	if err != nil {
		if current, _ := d.root.Readlink(Current); current != generation {
			_ = d.root.RemoveAll(generation) // if this fails, the next Replace removes it
		}
		return fmt.Errorf("writing %s: %w", d.root.Name(), err)
	}
	return nil
}

func (d *Dir) write(generation string, files []atomicfile.File) error {
	if err := d.step(d.root.Mkdir(generation, 0o755)); err != nil {
		return err
	}
	if err := d.step(d.root.Chmod(generation, 0o755)); err != nil {
		return err
	}
	for _, file := range files {
		f, err := d.root.OpenFile(filepath.Join(generation, file.Name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
		if err := d.step(err); err != nil {
			return err
		}
		if err := d.step(errors.Join(atomicfile.Fill(f, file), f.Close())); err != nil {
			return err
		}
	}
	// Syncing the files after all are written is faster than syncing each in turn.
	for _, file := range files {
		if err := d.sync(filepath.Join(generation, file.Name)); err != nil {
			return err
		}
	}
	return d.sync(generation)
}

// publish makes generation the current one. It creates missing links first, while they
// still dangle, so that all files appear at once. If something else has a link's name,
// such as a plain file, it is replaced only after the switch, so that the name always has
// content.
func (d *Dir) publish(generation string, files []atomicfile.File) error {
	var displaced []string
	for _, file := range files {
		if file.Unlinked || Linked(d.root.Name(), file.Name) {
			continue
		}
		err := d.step(d.root.Symlink(filepath.Join(Current, file.Name), file.Name))
		if errors.Is(err, fs.ErrExist) {
			displaced = append(displaced, file.Name)
		} else if err != nil {
			return err
		}
	}
	if err := d.link(generation, Current); err != nil {
		return err
	}
	for _, name := range displaced {
		if err := d.link(filepath.Join(Current, name), name); err != nil {
			return err
		}
	}
	if err := d.sync("."); err != nil {
		return err
	}
	// Remove the links to files that the new generation lacks.
	return d.removeEach(func(name string) bool {
		_, err := d.root.Stat(name)
		return errors.Is(err, fs.ErrNotExist) && Linked(d.root.Name(), name)
	})
}

// Relink points name in root at target with one rename, as Replace does with Current.
// If name is a directory, it is removed first.
func Relink(root *os.Root, target, name string) error {
	_ = root.Remove(tempLink) // a crash may have left it; if it stays, link fails
	return (&Dir{root: root}).link(target, name)
}

// link points name at target with one rename.
func (d *Dir) link(target, name string) error {
	if err := d.step(d.root.Symlink(target, tempLink)); err != nil {
		return err
	}
	// A copy that followed links leaves a directory here, which rename will not replace.
	if info, err := d.root.Lstat(name); err == nil && info.IsDir() {
		if err := d.step(d.root.RemoveAll(name)); err != nil {
			return err
		}
	}
	return d.step(d.root.Rename(tempLink, name))
}

func (d *Dir) prune(keep string) error {
	return d.removeEach(func(name string) bool {
		return name == tempLink || (IsGeneration(name) && name != keep)
	})
}

func (d *Dir) removeEach(shouldRemove func(name string) bool) error {
	entries, err := fs.ReadDir(d.root.FS(), ".")
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if shouldRemove(entry.Name()) {
			if err := d.step(d.root.RemoveAll(entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *Dir) sync(name string) error {
	f, err := d.root.Open(name)
	if err != nil {
		return err
	}
	return d.step(errors.Join(f.Sync(), f.Close()))
}

// step passes on the result of a change to the filesystem, and calls AfterStep if the change succeeded.
func (d *Dir) step(err error) error {
	if err == nil && d.AfterStep != nil {
		d.AfterStep()
	}
	return err
}

// RemovePrevious removes every generation but the one in use, for files that must not outlive their replacement.
func (d *Dir) RemovePrevious() error {
	current, err := d.root.Readlink(Current)
	if err != nil {
		return err
	}
	return d.prune(current)
}

// Clear removes all that this package has written in a directory, and leaves any other file.
func Clear(path string) error {
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer root.Close()
	d := &Dir{root: root}
	isOurs := func(name string) bool {
		return IsGeneration(name) || name == Current || name == tempLink || Linked(path, name)
	}
	if err := d.removeEach(isOurs); err != nil {
		return err
	}
	// The lock file goes last, so that InUse still finds a directory that a crash has left half cleared.
	if err := root.Remove(lockFile); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
