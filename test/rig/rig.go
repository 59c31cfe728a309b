// Package rig starts the built programs and their peers for tests. A peer is a real
// third-party program, such as Nomad, Consul or Vault. Everything listens on loopback,
// calls no outside host, and is killed when its test ends. The package imports neither
// renew nor issuer, so their own tests can use it.
package rig

import (
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
)

// Root returns the repository's top directory.
func Root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}

// Missing ends a test that this machine cannot run. It fails the test if CI=true, and
// skips it otherwise.
func Missing(t testing.TB, format string, args ...any) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf(format, args...)
	}
	t.Skipf(format, args...)
}

// Peer returns the path of a program from .peers or PATH. "make test-matrix" chooses Nomad's version with TEST_NOMAD.
func Peer(t testing.TB, name string) string {
	t.Helper()
	if version := os.Getenv("TEST_NOMAD"); name == "nomad" && version != "" {
		return filepath.Join(Root(), ".peers", "conda", "nomad-"+version, "bin", name)
	}
	for _, candidate := range []string{filepath.Join(Root(), ".peers", "bin", name), name, filepath.Join("/usr/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, `%s is not installed; run "make peers"`, name)
	return ""
}

// NeedRoot calls Missing unless the test runs as root on Linux. Tests need that to change
// user, mount or make namespaces.
func NeedRoot(t testing.TB) {
	t.Helper()
	if runtime.GOOS != "linux" || os.Geteuid() != 0 {
		Missing(t, "this test needs root on Linux")
	}
}

// Dir returns a temporary directory that other users may enter, with a path
// short enough for a unix socket.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "hc")
	Must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) }) // this can fail where a peer has left mounts
	Must(t, os.Chmod(dir, 0o755))
	return dir
}

// Port reserves a loopback port until the test ends. It lies below the range
// for outgoing connections, and a lock file keeps other test processes off it,
// so it stays free while a peer restarts.
func Port(t testing.TB) int {
	t.Helper()
	locks := filepath.Join(os.TempDir(), fmt.Sprintf("healthcert-test-ports-%d", os.Geteuid()))
	Must(t, os.MkdirAll(locks, 0o700))
	for range 1000 {
		port := 10000 + rand.IntN(9000)
		lock := flock.New(filepath.Join(locks, fmt.Sprint(port)))
		if locked, _ := lock.TryLock(); !locked {
			continue
		}
		t.Cleanup(func() { _ = lock.Close() })
		if ln, err := net.Listen("tcp", Loopback(port)); err == nil {
			Must(t, ln.Close())
			return port
		}
	}
	t.Fatal("no free port")
	return 0
}

// Loopback returns a port's address on 127.0.0.1.
func Loopback(port int) string { return fmt.Sprintf("127.0.0.1:%d", port) }

// Addr reserves a port and returns its address.
func Addr(t testing.TB) string {
	t.Helper()
	return Loopback(Port(t))
}

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Patience is the timeout for anything that the product sets no time limit on. It is long
// so that a busy machine does not fail a test.
const Patience = 90 * time.Second

// Eventually waits until check returns nil.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	Within(t, Patience, what, check)
}

// Within waits until check returns nil, and fails the test after limit. It is for time
// limits that the product promises.
func Within(t testing.TB, limit time.Duration, what string, check func() error) {
	t.Helper()
	deadline := time.Now().Add(limit)
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		late := time.Now().After(deadline)
		err := check()
		if err == nil {
			return
		} else if late {
			t.Fatalf("%s: not within %s: %v", what, limit, err)
		}
		time.Sleep(min(pause, time.Until(deadline)))
	}
}

// Throughout runs check ten times a second until stop is called or the test ends, and fails the test if it ever fails.
func Throughout(t testing.TB, what string, check func() error) (stop func()) {
	done := make(chan struct{})
	var polling sync.WaitGroup
	polling.Go(func() {
		for tick := time.Tick(100 * time.Millisecond); ; {
			if err := check(); err != nil {
				t.Errorf("%s: not so at %s: %v", what, time.Now().Format("15:04:05.000"), err)
				return
			}
			select {
			case <-done:
				return
			case <-tick:
			}
		}
	})
	stop = sync.OnceFunc(func() { close(done); polling.Wait() })
	t.Cleanup(stop)
	return stop
}

// All returns a check that every one of the checks passes.
func All(checks ...func() error) func() error {
	return func() error {
		for _, check := range checks {
			if err := check(); err != nil {
				return err
			}
		}
		return nil
	}
}

// Listening returns a check that something accepts connections at a TCP address.
func Listening(address string) func() error {
	return func() error {
		conn, err := net.DialTimeout("tcp", address, time.Second)
		if err == nil {
			err = conn.Close()
		}
		return err
	}
}
