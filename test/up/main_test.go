// Package up_test runs "healthcert up" and "healthcert down" beside real Nomad and Consul.
package up_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestMain(m *testing.M) { rig.RunIsolated(m, "TestTheReleasesBuild") }

func TestTheReleasesBuild(t *testing.T) {
	for _, release := range rig.Releases() {
		release.Program(t, "healthcert", "--version").Exits(t, 0, "healthcert")
	}
}
