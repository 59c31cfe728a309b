// Package compat_test holds the promise that an upgrade loses nothing. It builds each earlier release from git
// history, so it needs a full clone. It sets nodes up with that release, for each checker and each issuer, and
// runs today's programs on the state that the release left:
//
//   - The state must open, no identity may be reissued without cause, and what was revoked must stay refused.
//   - A node with a retired checker must keep working, and "up" must move it to the checker "consul".
//   - The documented JSON fields and exit codes must hold.
//   - apidiff must find no incompatible change in the public packages.
//
// The tests run programs only, and assert no message's wording. They do little to mix the programs of
// different releases: the gate of a32c414 runs through the migration of its CRLs here, and beside today's in test/sealed.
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
