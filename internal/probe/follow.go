package probe

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/file/watch"
)

var errStillReading = errors.New("the timeout ended while reading")

// A fileFollower reads a checker's files in the background, so that one that hangs cannot outlast a check's timeout.
type fileFollower struct {
	worker stall.Worker
	files  watch.Files // used only by the worker's jobs

	mu   sync.Mutex
	good *loadedFiles
	err  error
}

// latest returns the last good content of the files, or nil, and what is wrong with them now.
// It reads them if they have changed or always is true, and waits no longer than patience.
func (f *fileFollower) latest(c *Checker, patience time.Duration, always bool) (*loadedFiles, error) {
	load := func() error {
		loaded, err := c.load()
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.err = err; err == nil {
			f.good = &loaded
		}
		return err
	}
	finished := f.worker.Do(patience, func() { // load keeps its error for the caller
		if always {
			_ = load()
		} else {
			_, _ = f.files.Follow(load, c.filesOf(c.Credentials.Current())...)
		}
	})
	f.mu.Lock()
	defer f.mu.Unlock()
	if !finished {
		paths := slices.DeleteFunc(c.Files(), func(path string) bool { return path == "" })
		return f.good, fmt.Errorf("%w %s; look for a pipe that nothing writes to, or a mount that hangs", errStillReading, strings.Join(paths, ", "))
	}
	return f.good, f.err
}
