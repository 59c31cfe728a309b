package nomadconf

import (
	"slices"
	"strings"
)

// chrootEnv is the block whose keys are paths on the host. Each is kept as a setting of its own, with the path as
// its text, so that the blocks of several files add up as they do in Nomad.
const chrootEnv key = "client.chroot_env"

// chroot returns the paths of chroot_env, or else Nomad's default.
func (s settings) chroot() (paths []string) {
	for k := range s {
		if strings.HasPrefix(string(k), string(chrootEnv)+".") {
			paths = append(paths, s.path(k))
		}
	}
	if len(paths) == 0 {
		return []string{
			"/bin", "/etc", "/lib", "/lib32", "/lib64", "/run/resolvconf", "/run/systemd/resolve", "/sbin", "/usr",
		}
	}
	slices.Sort(paths)
	return paths
}
