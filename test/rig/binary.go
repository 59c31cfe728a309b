package rig

import (
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"

	"github.com/gofrs/flock"
)

// build compiles the three programs with a release's tags, once per test binary, into a directory from which
// every user can run them. Test binaries share the directory, so only the first has to
// link the programs.
var build = sync.OnceValues(func() (string, error) {
	args, env := []string{"build", "-tags=nobadger,nobbolt,nomysql,nopgx"}, "CGO_ENABLED=0"
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		args, env = append(args, "-race"), "CGO_ENABLED=1"
	}
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("healthcert-test-bin-%.6x", sha256.Sum256(fmt.Append(nil, Root(), os.Geteuid(), args))))
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return "", err
	}
	lock := flock.New(filepath.Join(dir, ".lock"))
	if err := lock.Lock(); err != nil {
		return "", err
	}
	defer lock.Close()
	cmd := exec.Command("go", append(args, "-o", dir+"/", "./cmd/...")...)
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), env)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building the programs: %w\n%s", err, output)
	}
	return dir, nil
})

// Binary returns the path of healthcert, healthgate or healthprobe, built from the working tree.
func Binary(t testing.TB, name string) string {
	t.Helper()
	dir, err := build()
	Must(t, err)
	return filepath.Join(dir, name)
}

// Program returns a command for one of the built programs.
func Program(t testing.TB, name string, args ...string) Cmd {
	t.Helper()
	// Under -race, stop at the first race, and skip the detector's pause at exit.
	return Command(slices.Concat([]string{Binary(t, name)}, args)...).With("GORACE=halt_on_error=1 atexit_sleep_ms=0")
}
