// Package compat_test holds the promise that an upgrade breaks nothing. It builds
// the released commit from git history, sets nodes up with it, and then runs
// today's programs on what it left.
package compat_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/gofrs/flock"

	"github.com/healthcert/healthcert/test/rig"
)

var building sync.Mutex

// release returns a directory with the released source, and its programs in bin/.
// They are built once and kept, since the commit never changes.
func release(t *testing.T) string {
	t.Helper()
	building.Lock()
	defer building.Unlock()
	dir := filepath.Join(os.TempDir(), fmt.Sprintf("healthcert-test-release-%s-%d", rig.ReleasedCommit, os.Geteuid()))
	rig.Must(t, os.MkdirAll(dir, 0o755))
	lock := flock.New(filepath.Join(dir, ".lock"))
	rig.Must(t, lock.Lock())
	defer lock.Close()
	built := filepath.Join(dir, ".built")
	if _, err := os.Stat(built); err == nil {
		return dir
	}
	archive := filepath.Join(t.TempDir(), "release.tar")
	if r := rig.Command(rig.Peer(t, "git"), "archive", "--output", archive, rig.ReleasedCommit).In(rig.Root()).Run(t); r.Code != 0 {
		rig.Missing(t, `commit %s is not in this clone; run "git fetch --unshallow": %s`, rig.ReleasedCommit, r.Stderr)
	}
	rig.Command("tar", "--extract", "--file", archive).In(dir).Must(t)
	rig.Command("go", "build", "-buildvcs=false", "-o", "bin/", "./cmd/...").With("CGO_ENABLED=0").In(dir).Must(t)
	rig.Write(t, built, "")
	return dir
}

// released returns a command for one of the released programs.
func released(t *testing.T, program string, args ...string) rig.Cmd {
	t.Helper()
	return rig.Command(slices.Concat([]string{filepath.Join(release(t), "bin", program)}, args)...)
}

func TestThePublicPackagesOnlyGrow(t *testing.T) {
	t.Parallel()
	apidiff, old := rig.Peer(t, "apidiff"), release(t)
	packages := strings.Fields(rig.Command("go", "list", "-buildvcs=false", "./policy/...", "./issuer/...", "./renew/...", "./guard/...").In(old).Must(t))
	rig.Equal(t, len(packages), 8)
	incompatible := func(releasedPackage, todaysPackage string) string {
		exports := filepath.Join(t.TempDir(), "exports")
		rig.Command(apidiff, "-w", exports, releasedPackage).With("CGO_ENABLED=0", "GOFLAGS=-buildvcs=false").In(old).Must(t)
		return rig.Command(apidiff, "-incompatible", exports, todaysPackage).With("CGO_ENABLED=0").In(rig.Root()).Must(t)
	}
	for _, pkg := range packages {
		if changes := incompatible(pkg, pkg); changes != "" {
			t.Errorf("%s has changed:\n%s", pkg, changes)
		}
	}
	rig.Contains(t, incompatible(packages[0], packages[1]), "removed") // the control
}
