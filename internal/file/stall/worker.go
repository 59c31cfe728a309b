package stall

import (
	"sync"
	"time"
)

// A Worker does one kind of work on files for a caller that must go on if the work hangs. It runs
// one job at a time, so its jobs may share state. The zero value is ready, and is safe for concurrent use.
type Worker struct {
	mu   sync.Mutex
	done chan struct{}
}

// Do starts job and waits for it, but no longer than patience. If an earlier job
// is still running it does nothing. It reports whether job ran to its end.
func (w *Worker) Do(patience time.Duration, job func()) (finished bool) {
	w.mu.Lock()
	if isRunning(w.done) {
		w.mu.Unlock()
		return false
	}
	done := make(chan struct{})
	w.done = done
	w.mu.Unlock()
	go func() {
		defer close(done)
		job()
	}()
	return endsWithin(done, patience)
}
