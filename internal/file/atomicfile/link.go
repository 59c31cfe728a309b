package atomicfile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// Target returns the file to replace so that path gets new content: path itself, or where it leads if it
// is a symbolic link. The target need not exist. A link of another user's is refused, since through it
// that user could choose which file root overwrites. So is anything but a regular file.
func Target(path string) (string, error) {
	const maxLinks = 40 // as in Linux
	for range maxLinks {
		info, err := os.Lstat(path)
		if err != nil || info.Mode().IsRegular() { // writing says what is wrong with a path that cannot be seen
			return path, nil //nolint:nilerr // see above
		}
		if info.Mode().Type() != fs.ModeSymlink {
			return "", fmt.Errorf("%s is not a regular file; move it away, or name another path", path)
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); ok && stat.Uid != 0 && int(stat.Uid) != os.Geteuid() {
			return "", fmt.Errorf(`%s is a link that belongs to user ID %d, so it is not written through; `+
				`give it to root with "chown -h"`, path, stat.Uid)
		}
		path, err = follow(path)
		if err != nil {
			return "", err
		}
	}
	return "", fmt.Errorf("%s: %w", path, syscall.ELOOP)
}

// follow returns where a link leads. It resolves the directory as the kernel does,
// since ".." after a link leads to the parent of the link's target.
func follow(link string) (string, error) {
	target, err := os.Readlink(link)
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(target) {
		target = filepath.Dir(link) + "/" + target
	}
	dir, name := filepath.Split(target)
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		return "", fmt.Errorf("%s is a link into a directory that cannot be reached: %w", link, err)
	}
	return filepath.Join(dir, name), nil
}

// WriteThrough replaces the Target of path with data that anyone may read.
func WriteThrough(path string, data []byte) error {
	target, err := Target(path)
	if err != nil {
		return err
	}
	return Write(filepath.Dir(target), Public(filepath.Base(target), data))
}
