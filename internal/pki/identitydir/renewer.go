package identitydir

import (
	"errors"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/stall"
)

// renewerFile tells the heartbeat whether the renewer's service still runs. The service locks the file, and the
// kernel drops the lock however the service ends. An identity that a timer renews has no such file.
const renewerFile = "renewer.lock"

// MarkRenewer shows that the renewer's service runs, until the returned mark is closed.
// It returns nil if there is a mark already, or if the directory holds no identity yet.
func (d Dir) MarkRenewer() (mark io.Closer, err error) {
	return stall.Call("mark "+d.Path, stall.Patience, d.markRenewer)
}

func (d Dir) markRenewer() (io.Closer, error) {
	if _, isLocked := d.renewerLock(); isLocked || !atomicdir.InUse(d.Path) {
		return nil, nil
	}
	groupID, err := atomicfile.LookupGroup(d.Group)
	if err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(d.Path, renewerFile), os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	// Whoever can open the file can lock it and pass for the service, so it is as private as the key.
	err = errors.Join(
		unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB),
		atomicfile.Fill(file, atomicfile.Private(renewerFile, nil, groupID)))
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// RenewerHasStopped reports whether a service has renewed this identity, and none does now.
func (d Dir) RenewerHasStopped() bool {
	hasStopped, _ := stall.Call(renewerFile+" "+d.Path, stall.Patience, func() (bool, error) {
		exists, isLocked := d.renewerLock()
		return exists && !isLocked, nil
	})
	return hasStopped
}

// ForgetStoppedRenewer is for a timer that has taken the service's place.
func (d Dir) ForgetStoppedRenewer() error {
	if !d.RenewerHasStopped() {
		return nil
	}
	return os.Remove(filepath.Join(d.Path, renewerFile))
}

func (d Dir) renewerLock() (exists, isLocked bool) {
	file, err := os.OpenFile(filepath.Join(d.Path, renewerFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, false
	}
	defer file.Close()
	return true, unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil
}
