package readfile

import "golang.org/x/sys/unix"

// searchOnly opens a directory without the permission to list it.
const searchOnly = unix.O_PATH

// inspect describes a name in dir. If it is a link, the owner and the target come from the same descriptor.
func inspect(dir int, name string) (stat unix.Stat_t, target string, err error) {
	fd, err := openAt(dir, name, unix.O_PATH)
	if err != nil {
		return stat, "", err
	}
	defer func() { _ = unix.Close(fd) }()
	err = unix.Fstat(fd, &stat)
	if err == nil && stat.Mode&unix.S_IFMT == unix.S_IFLNK {
		target, err = readLink(fd, "")
	}
	return stat, target, err
}
