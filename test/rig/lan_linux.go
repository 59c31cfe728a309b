package rig

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// within opens a socket in the host's namespace.
func within[T any](h Host, open func() (T, error)) (socket T, err error) {
	if h.isTestsOwn() {
		return open()
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		var own, theirs *os.File
		if own, err = os.Open("/proc/thread-self/ns/net"); err != nil {
			return
		}
		defer own.Close()
		if theirs, err = os.Open(h.namespace()); err != nil {
			return
		}
		defer theirs.Close()
		if err = unix.Setns(int(theirs.Fd()), unix.CLONE_NEWNET); err == nil {
			socket, err = open()
		}
		// Go ends a thread that stays locked, and that would kill every peer started from it.
		if unix.Setns(int(own.Fd()), unix.CLONE_NEWNET) == nil {
			runtime.UnlockOSThread()
		}
	}()
	<-done
	return socket, err
}
