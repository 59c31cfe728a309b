package readfile

import (
	"context"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"
)

// pipePatience is how long a pipe or a device may take, unless it was given on purpose.
const pipePatience = 2 * time.Second

// expectedPipes is set once, by a program's main, and describes its command line.
var expectedPipes atomic.Pointer[expectation]

type expectation struct {
	ctx   context.Context
	paths []string
}

// ExpectPipes makes reads wait, until ctx ends, for the pipes that were given on purpose: those that the process
// inherited, such as /dev/stdin and a shell's <(command), and any among named. Their writer may be asking for a password.
func ExpectPipes(ctx context.Context, named ...string) {
	e := &expectation{ctx: ctx}
	for _, path := range named {
		e.paths = append(e.paths, absolute(path))
	}
	expectedPipes.Store(e)
}

func (e *expectation) covers(path string) bool {
	path = absolute(path)
	return e != nil && (path == "/dev/stdin" || path == "/dev/tty" || strings.HasPrefix(path, "/dev/fd/") ||
		strings.HasPrefix(path, "/proc/self/fd/") || slices.Contains(e.paths, path))
}

func (e *expectation) await(read func() ([]byte, error)) ([]byte, error) {
	var data []byte
	failure := make(chan error, 1)
	go func() {
		var err error
		data, err = read()
		failure <- err
	}()
	select {
	case err := <-failure:
		return data, err
	case <-e.ctx.Done():
		return nil, context.Cause(e.ctx)
	}
}

func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}
