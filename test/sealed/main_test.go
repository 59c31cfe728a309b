// Package sealed_test shows that real servers refuse whatever a sealed
// delegate signs, and that a fleet loses no backend when it moves to one.
package sealed_test

import (
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestMain(m *testing.M) { rig.RunIsolated(m) }

// delegateWith returns the delegate command of a healthcert program.
func delegateWith(program string, ca rig.Cert, out string, flags ...string) rig.Cmd {
	line := []string{program, "delegate", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--out", out}
	return rig.Command(append(line, flags...)...)
}

// makeDelegate makes a delegate with a healthcert program, and returns its directory.
func makeDelegate(t *testing.T, program string, ca rig.Cert, flags ...string) string {
	t.Helper()
	out := filepath.Join(rig.Dir(t), "delegate")
	delegateWith(program, ca, out, flags...).Must(t)
	return out
}

func loadDelegate(t *testing.T, dir string) rig.Cert {
	t.Helper()
	return rig.Load(t, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"))
}

// today and released return the paths of today's healthcert, and of the last one that made no seal.
func today(t *testing.T) string    { return rig.Binary(t, "healthcert") }
func released(t *testing.T) string { return rig.SecondRelease.Binary(t, "healthcert") }
