package renewer

import (
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// releaseStartupPages hands the program's own code back to the kernel, which reads a page in again when
// it is next used. Starting up touches most of it, as the CA clients bring over 300 packages that set
// themselves up, and the service then uses little. A failure only leaves the pages where they are.
func releaseStartupPages() {
	self, _ := procfs.Self()
	program, _ := self.Executable()
	mappings, _ := self.ProcMaps()
	for _, m := range mappings {
		if m.Pathname == program && !m.Perms.Write {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.StartAddr, m.EndAddr-m.StartAddr, unix.MADV_PAGEOUT)
		}
	}
}
