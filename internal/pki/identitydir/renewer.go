package identitydir

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/atomicdir"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/stall"
)

// renewerFile tells the heartbeat whether anything still renews the identity. The service locks the file, and the
// kernel drops the lock however the service ends. A timer or cron writes into it when its next pass is overdue.
const renewerFile = "renewer.lock"

// MarkRenewer shows that the renewer's service runs, until the returned mark is closed.
// It returns nil if there is a mark already, or if the directory holds no identity yet.
func (d Dir) MarkRenewer() (mark io.Closer, err error) {
	return stall.Call("mark "+d.Path, stall.Patience, d.markRenewer)
}

func (d Dir) markRenewer() (io.Closer, error) {
	if _, isLocked, _ := d.readRenewerFile(); isLocked || !atomicdir.InUse(d.Path) {
		return nil, nil
	}
	file, err := d.writeRenewerFile(nil)
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// ExpectPassBy shows that a timer or cron renews the identity, until the deadline.
// It does nothing if the directory holds no identity yet.
func (d Dir) ExpectPassBy(deadline time.Time) error {
	_, err := stall.Call("mark "+d.Path, stall.Patience, func() (struct{}, error) {
		if !atomicdir.InUse(d.Path) {
			return struct{}{}, nil
		}
		file, err := d.writeRenewerFile([]byte(deadline.UTC().Format(time.RFC3339)))
		if err != nil {
			return struct{}{}, err
		}
		return struct{}{}, file.Close()
	})
	return err
}

// RenewerHasStopped reports whether a service, a timer or cron has renewed this identity, and none does now.
func (d Dir) RenewerHasStopped() bool {
	hasStopped, _ := stall.Call(renewerFile+" "+d.Path, stall.Patience, func() (bool, error) {
		exists, isLocked, deadline := d.readRenewerFile()
		return exists && !isLocked && time.Now().After(deadline), nil
	})
	return hasStopped
}

// writeRenewerFile returns the file open. It writes in place, since a new file would not have the service's lock.
func (d Dir) writeRenewerFile(text []byte) (*os.File, error) {
	groupID, err := atomicfile.LookupGroup(d.Group)
	if err != nil {
		return nil, err
	}
	path := filepath.Join(d.Path, renewerFile)
	flags := os.O_RDWR | os.O_CREATE | unix.O_NOFOLLOW
	if info, err := os.Lstat(path); err == nil && info.Size() > 0 { // a service that reloads changes no file
		flags |= os.O_TRUNC
	}
	file, err := os.OpenFile(path, flags, 0o600)
	if err != nil {
		return nil, err
	}
	// Whoever can open the file can lock it and pass for the service, so it is as private as the key.
	if err := atomicfile.Fill(file, atomicfile.Private(renewerFile, text, groupID)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// readRenewerFile returns a zero deadline unless ExpectPassBy was the last to write the file.
func (d Dir) readRenewerFile() (exists, isLocked bool, deadline time.Time) {
	file, err := os.OpenFile(filepath.Join(d.Path, renewerFile), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false, false, deadline
	}
	defer file.Close()
	if unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != nil {
		return true, true, deadline
	}
	text, _ := io.ReadAll(io.LimitReader(file, int64(len(time.RFC3339))))
	deadline, _ = time.Parse(time.RFC3339, string(text))
	return true, false, deadline
}
