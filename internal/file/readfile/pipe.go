package readfile

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// interruptGrace is how long a read may go on after the context of ExpectPipes has ended.
const interruptGrace = 250 * time.Millisecond

// commandLine is set once, by a program's main. It is nil in a program that only uses our public packages.
var commandLine atomic.Pointer[expectation]

type expectation struct {
	ctx   context.Context
	paths []string
}

// ExpectPipes names the files on the command line. They may be pipes, as may the files that the process inherited,
// such as /dev/stdin and a shell's <(command). A read of any of them blocks as cat does,
// since the writer may be asking for a password, and ends early only when ctx does.
func ExpectPipes(ctx context.Context, named ...string) {
	e := &expectation{ctx: ctx}
	for _, path := range named {
		e.paths = append(e.paths, absolute(path))
	}
	commandLine.Store(e)
}

func expected() *expectation {
	if e := commandLine.Load(); e != nil {
		return e
	}
	return &expectation{ctx: context.Background()}
}

func isExpected(path string) bool {
	path = absolute(path)
	return IsInherited(path) || slices.Contains(expected().paths, path)
}

// IsInherited reports whether a path names a stream that the process inherited, which no later command can open.
func IsInherited(path string) bool {
	isDescriptor := strings.HasPrefix(path, "/dev/fd/") || strings.HasPrefix(path, "/proc/self/fd/")
	return isDescriptor || path == "/dev/stdin" || path == "/dev/tty"
}

// awaitExpected returns what read does, unless the context of ExpectPipes ends first.
func awaitExpected(read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		data, err = read()
	}()
	ctx := expected().ctx
	select {
	case <-done:
		return data, err
	case <-ctx.Done():
	}
	// A regular file is still read, so that a command which is interrupted can clean up.
	select {
	case <-done:
		return data, err
	case <-time.After(interruptGrace):
		return nil, context.Cause(ctx)
	}
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
