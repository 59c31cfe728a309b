// Package staging_test follows docs/client-certificates.md on a cluster that starts with verify_https_client off.
package staging_test

import (
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestMain(m *testing.M) { rig.RunIsolated(m, "TestTheProgramsBuild") }

func TestTheProgramsBuild(t *testing.T) {
	rig.Program(t, "healthcert", "--version").Exits(t, 0, "healthcert")
}
