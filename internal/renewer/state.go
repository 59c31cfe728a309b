package renewer

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/internal/file/readfile"
)

// StateFile is the file in the state directory by which verify knows how a node renews.
//
// The service holds a lock on the file, which the kernel drops when the process ends. So the lock shows that the
// service is running. The service also writes the time into the file on each pass, which shows that it is not stuck.
const StateFile = "renewer.json"

// maxState bounds what is read of the state file.
const maxState = 1 << 20

// A State is what the last renewer to run wrote into the state file.
type State struct {
	// Once is true if that was "renew --once", and false if it was the service.
	Once bool `json:"once,omitempty"`
	// Passes are the times of the latest runs of "renew --once" since the service last ran, oldest first.
	Passes []time.Time `json:"passes,omitempty"`
	// NextPassBy is when the timer or cron counts as stopped. It is zero if there is no sign of either.
	NextPassBy time.Time `json:"next_pass_by,omitzero"`
	// Config is the ConfigDigest of the config that the service has in force.
	Config string `json:"config,omitempty"`
	// Error says why the service could not apply the config that it last read.
	Error string `json:"error,omitempty"`
	// LastActive is when the service last went through its loop. ReadState leaves it zero if no service is running.
	LastActive time.Time `json:"last_active,omitzero"`

	// Found is false if no renewer has left a state.
	Found bool `json:"-"`
}

// ConfigDigest returns a digest of the text of a config file. It returns "" if the file cannot be read.
func ConfigDigest(path string) string {
	text, err := readfile.Text(path, readfile.MaxConfig)
	if err != nil {
		return ""
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}

// ReadState reads the state file. It takes no lock, so it cannot disturb a renewer.
func ReadState(stateDir string) (State, error) {
	file, err := os.Open(filepath.Join(stateDir, StateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return State{}, nil
	}
	if err != nil {
		return State{}, err
	}
	defer file.Close()
	lock := unix.Flock_t{Type: unix.F_WRLCK}
	if err := unix.FcntlFlock(file.Fd(), unix.F_GETLK, &lock); err != nil {
		return State{}, fmt.Errorf("%s: %w", file.Name(), err)
	}
	var s State
	// A full disk or a crash can leave the file empty or cut short. That counts as no state.
	s.Found = json.NewDecoder(io.LimitReader(file, maxState)).Decode(&s) == nil
	isServiceRunning := lock.Type != unix.F_UNLCK && !s.Once
	if !isServiceRunning {
		s.LastActive = time.Time{}
		return s, nil
	}
	if s.LastActive.IsZero() {
		// The service had no room to write the time, so it has set the file's modification time.
		info, err := file.Stat()
		if err != nil {
			return State{}, err
		}
		s.LastActive = info.ModTime()
	}
	return s, nil
}

// A stateWriter keeps the state file open, and so locked. The zero value has none open.
type stateWriter struct{ file *os.File }

// write locks the state file and brings it up to date. It does nothing while another
// process has the lock, or if there is no state directory yet.
func (w *stateWriter) write(stateDir string, s State) error {
	err := w.open(filepath.Join(stateDir, StateFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	err = unix.FcntlFlock(w.file.Fd(), unix.F_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
	isLockedByAnother := errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EACCES)
	if isLockedByAnother {
		return nil
	}
	if err != nil {
		return fmt.Errorf("locking %s: %w", w.file.Name(), err)
	}
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	old, _ := io.ReadAll(io.NewSectionReader(w.file, 0, maxState)) // a file that cannot be read is written again
	if bytes.Equal(old, text) {
		return nil
	}
	// Writing in place keeps the lock, and usually needs no new room on a full disk.
	if _, err := w.file.WriteAt(text, 0); err != nil {
		// Leave no outdated state behind, and give ReadState the time in a way that needs no room.
		_ = w.file.Truncate(0)
		_ = os.Chtimes(w.file.Name(), s.LastActive, s.LastActive)
		return err
	}
	return w.file.Truncate(int64(len(text)))
}

// open opens the file at path, unless that is the one that is open already.
func (w *stateWriter) open(path string) (err error) {
	held, _ := w.file.Stat() // SameFile is false if either is missing
	named, _ := os.Stat(path)
	if os.SameFile(held, named) {
		return nil
	}
	w.close()
	// Only the owner may open it, or any reader could take the lock and pass for the service.
	w.file, err = os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	return err
}

func (w *stateWriter) close() {
	_ = w.file.Close() // nothing is buffered
	w.file = nil
}
