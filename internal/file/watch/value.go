package watch

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/file/stall"
)

// ErrStillLoading is Refresh's error when the files have not been read in time. The load goes on in the background.
var ErrStillLoading = errors.New("still loading")

// A Value holds the last good content of a set of files. It reads them in the background, so a file that hangs
// delays neither the caller nor any other Value. Set the exported fields before the first call of a method.
// The methods are safe for concurrent use, and no two of Paths, Read and Report ever run at the same time.
type Value[T any] struct {
	// Paths returns the files to watch. An empty path is ignored.
	Paths func() []string
	// Read reads the files. It is given the current content, which is the zero T at first.
	Read func(last T) (T, error)
	// Partial keeps Read's result even if it comes with an error, for files that can be of use in part.
	// Such a result then counts as the last good content.
	Partial bool
	// Report, if set, is called once for each new error that Refresh finds, and with nil when the error has ended.
	Report func(error)

	// loading is held for the whole of a load, and guards files.
	loading sync.Mutex
	files   Files
	// mustRead makes the next load read the files even if they look unchanged.
	mustRead atomic.Bool

	// mu guards the rest, and is never held while a file is read.
	mu      sync.Mutex
	content T
	err     error
	running *backgroundLoad
}

type backgroundLoad struct {
	started time.Time
	done    chan struct{}
}

// Get returns the last good content, or the zero T if there has been none. It touches no file.
func (v *Value[T]) Get() T {
	content, _ := v.latest()
	return content
}

// Load reads the files now, and waits however long that takes. It is meant for start-up.
// It returns the last good content and Read's error, and does not call Report.
func (v *Value[T]) Load() (T, error) {
	v.Invalidate()
	v.load(nil)
	return v.latest()
}

// Refresh reads the files if they have changed, or if the last read failed. It returns the last good content, and
// what is wrong with the files now. If the load has not ended within patience of its start, the error is
// ErrStillLoading. So a load that hangs costs one wait, however many calls follow.
func (v *Value[T]) Refresh(patience time.Duration) (T, error) {
	load := v.startOrJoin()
	if !stall.EndsWithin(load.done, patience-time.Since(load.started)) {
		return v.Get(), ErrStillLoading
	}
	return v.latest()
}

// Invalidate makes the next load read the files even if they seem unchanged.
func (v *Value[T]) Invalidate() { v.mustRead.Store(true) }

func (v *Value[T]) latest() (T, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.content, v.err
}

// startOrJoin returns the load that is running, after starting one if there is none.
func (v *Value[T]) startOrJoin() *backgroundLoad {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.running == nil {
		v.running = &backgroundLoad{started: time.Now(), done: make(chan struct{})}
		go v.loadInBackground()
	}
	return v.running
}

func (v *Value[T]) loadInBackground() {
	v.load(v.Report)
	v.mu.Lock()
	defer v.mu.Unlock()
	close(v.running.done)
	v.running = nil
}

func (v *Value[T]) load(report func(error)) {
	v.loading.Lock()
	defer v.loading.Unlock()
	if v.mustRead.Swap(false) {
		Forget(&v.files)
	}
	// Follow calls read only if a file has changed, or the last read has failed.
	errorHasChanged, err := v.files.Follow(v.read, v.Paths()...)
	if errorHasChanged && report != nil {
		report(err)
	}
}

func (v *Value[T]) read() error {
	content, err := v.Read(v.Get())
	v.mu.Lock()
	defer v.mu.Unlock()
	v.err = err
	if err == nil || v.Partial {
		v.content = content
	}
	return err
}
