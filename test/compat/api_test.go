// Package compat_test holds the promise of docs/upgrade.md. It sets nodes up with each earlier release, and
// runs today's programs on the state that the release left. It also pins the documented JSON fields and
// exit codes, and the public Go API. The tests run programs only, and assert no message's wording.
package compat_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestThePublicPackagesOnlyGrow(t *testing.T) {
	t.Parallel()
	apidiff, source := rig.Peer(t, "apidiff"), rig.SecondRelease.Source(t)
	inRelease := func(args ...string) string {
		return rig.Command(args...).With("CGO_ENABLED=0", "GOFLAGS=-buildvcs=false").In(source).Must(t)
	}
	incompatible := func(releasedPackage, todaysPackage string) string {
		exports := filepath.Join(t.TempDir(), "exports")
		inRelease(apidiff, "-w", exports, releasedPackage)
		compare := rig.Command(apidiff, "-incompatible", exports, todaysPackage)
		return compare.With("CGO_ENABLED=0").In(rig.Root()).Must(t)
	}
	packages := strings.Fields(inRelease("go", "list", "./policy/...", "./issuer/...", "./renew/...", "./guard/..."))
	for _, pkg := range packages {
		if changes := incompatible(pkg, pkg); changes != "" {
			t.Errorf("%s has changed:\n%s", pkg, changes)
		}
	}
	rig.Contains(t, incompatible(packages[0], packages[1]), "removed") // the control
}
