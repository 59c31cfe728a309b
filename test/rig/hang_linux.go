package rig

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// Hang makes every open of a file wait, until the test ends or the kernel's lease-break-time of 45 s has passed.
// It takes a write lease, which unlike a mount that hangs needs no privilege.
func Hang(t testing.TB, path string) {
	t.Helper()
	var file *os.File
	Eventually(t, "nothing else has the file open", func() (err error) {
		if file, err = os.Open(path); err != nil {
			return err
		}
		if _, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_WRLCK); err != nil {
			_ = file.Close()
		}
		return err
	})
	t.Cleanup(func() { _ = file.Close() })
}
