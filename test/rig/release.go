package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gofrs/flock"
)

// A Release is the commit of an earlier release, which tests build from git history.
type Release string

const (
	// FirstRelease has "bootstrap" and no "up".
	FirstRelease Release = "8caf49d"
	// SecondRelease adds "up", the checker consul, the node CA and CRLs.
	SecondRelease Release = "a32c414"
)

// Releases returns every release, oldest first.
func Releases() []Release { return []Release{FirstRelease, SecondRelease} }

// Source returns a directory with the release's source. All tests share it, so none may write there.
func (r Release) Source(t testing.TB) string {
	t.Helper()
	return r.cached(t, "source", func(dir string) {
		archive := filepath.Join(t.TempDir(), "release.tar")
		result := Command(Peer(t, "git"), "archive", "--output", archive, string(r)).In(Root()).Run(t)
		if result.Code != 0 {
			Missing(t, `commit %s is not in this clone; run "git fetch --unshallow": %s`, r, result.Stderr)
		}
		Command("tar", "--extract", "--file", archive).In(dir).Must(t)
	})
}

// Binary returns the path of the release's healthcert, healthgate or healthprobe. The three share a directory.
func (r Release) Binary(t testing.TB, name string) string {
	t.Helper()
	dir := r.cached(t, "bin", func(dir string) {
		const tags = "-tags=nobadger,nobbolt,nomysql,nopgx"
		build := Command("go", "build", "-buildvcs=false", tags, "-o", dir, "./cmd/...")
		build.With("CGO_ENABLED=0").In(r.Source(t)).Must(t)
	})
	return filepath.Join(dir, name)
}

// Program returns a command for one of the release's programs.
func (r Release) Program(t testing.TB, name string, args ...string) Cmd {
	t.Helper()
	return Command(slices.Concat([]string{r.Binary(t, name)}, args)...)
}

// cached returns a directory that fill has filled. A commit never changes, so the directory is kept
// for later runs. A file lock makes other tests and other test processes wait for the first.
func (r Release) cached(t testing.TB, name string, fill func(dir string)) string {
	t.Helper()
	parent := filepath.Join(os.TempDir(), fmt.Sprintf("healthcert-test-releases-%d", os.Geteuid()), string(r))
	Must(t, os.MkdirAll(parent, 0o755))
	dir := filepath.Join(parent, name)
	lock := flock.New(dir + ".lock")
	Must(t, lock.Lock())
	defer lock.Close()
	if _, err := os.Stat(dir + ".done"); err == nil {
		return dir
	}
	Must(t, os.MkdirAll(dir, 0o755))
	fill(dir)
	Write(t, dir+".done", "")
	return dir
}
