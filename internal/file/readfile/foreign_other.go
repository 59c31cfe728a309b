//go:build !linux

package readfile

import "golang.org/x/sys/unix"

const searchOnly = unix.O_RDONLY

// inspect describes a name in dir. Only Linux can read a link through a descriptor,
// so here a link could be replaced after its owner has been read.
func inspect(dir int, name string) (stat unix.Stat_t, target string, err error) {
	err = unix.Fstatat(dir, name, &stat, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		target, err = readLink(dir, name)
	}
	return stat, target, err
}
