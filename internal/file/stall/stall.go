// Package stall keeps a file that never answers, on a hung mount or behind a pipe, from stopping
// a program. No system call on a file can be cancelled, so a goroutine is left to wait for it.
// Package readfile and watch.Value are built on it, and most code needs only those.
package stall

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"
)

// Patience is how long a filesystem may take to answer. A disk under load stays well within it.
const Patience = 5 * time.Second

// ErrNoAnswer is wrapped by the error for a call that took too long.
var ErrNoAnswer = errors.New("no answer")

// A hang is a call that was given up on and has not returned.
type hang struct{ since, lastTry time.Time }

// hangs is shared by the whole process, as the threads that wait in the kernel are.
var hangs = struct {
	sync.Mutex
	byKey map[string]*hang
}{byKey: map[string]*hang{}}

// Call returns what call does, unless that takes longer than patience. While a call that was given up
// on still waits, others with its key fail at once, so a hung file costs one wait and few threads.
func Call[T any](key string, patience time.Duration, call func() (T, error)) (value T, err error) {
	noAnswer := func() error { return fmt.Errorf("%w within %s", ErrNoAnswer, patience) }
	if !mayTry(key, patience) {
		return value, noAnswer()
	}
	var result T
	var failure error
	done := make(chan struct{})
	go func() {
		result, failure = call()
		hangs.Lock()
		defer hangs.Unlock()
		delete(hangs.byKey, key)
		close(done)
	}()
	if !EndsWithin(done, patience) && giveUp(key, done) {
		return value, noAnswer()
	}
	return result, failure
}

// Stat is os.Stat within Patience.
func Stat(path string) (fs.FileInfo, error) { return onPath("stat", path, os.Stat) }

// ReadDir is os.ReadDir within Patience.
func ReadDir(path string) ([]fs.DirEntry, error) { return onPath("list", path, os.ReadDir) }

func onPath[T any](op, path string, call func(string) (T, error)) (T, error) {
	value, err := Call(op+" "+path, Patience, func() (T, error) { return call(path) })
	if errors.Is(err, ErrNoAnswer) {
		err = &fs.PathError{Op: op, Path: path, Err: err}
	}
	return value, err
}

// mayTry lets a hung call be tried again each time its age has doubled, since the
// path may by now lead elsewhere. That makes about twenty threads in a year.
func mayTry(key string, patience time.Duration) bool {
	hangs.Lock()
	defer hangs.Unlock()
	h := hangs.byKey[key]
	if h == nil {
		return true
	}
	rest := max(h.lastTry.Sub(h.since), 4*patience)
	if time.Since(h.lastTry) < rest {
		return false
	}
	h.lastTry = time.Now()
	return true
}

// giveUp records a hang and returns true, unless the call has just ended.
func giveUp(key string, done <-chan struct{}) bool {
	hangs.Lock()
	defer hangs.Unlock()
	if !isRunning(done) {
		return false
	}
	if hangs.byKey[key] == nil {
		hangs.byKey[key] = &hang{since: time.Now(), lastTry: time.Now()}
	}
	return true
}

// EndsWithin reports whether done is closed in time. It waits in steps,
// so that a pause of the whole process uses up only one of them.
func EndsWithin(done <-chan struct{}, patience time.Duration) bool {
	const steps = 10
	for range steps {
		select {
		case <-done:
			return true
		case <-time.After(patience / steps):
		}
	}
	return !isRunning(done)
}

func isRunning(done <-chan struct{}) bool {
	select {
	case <-done:
		return false
	default:
		return true
	}
}
