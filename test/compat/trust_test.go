package compat_test

import (
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestATrustDirectoryOpens(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, release rig.Release) {
		out := filepath.Join(rig.Dir(t), "trust")
		bundle := filepath.Join(out, "ca-certificates.crt")
		java := rig.Command(rig.Peer(t, "keytool"), "-J-Duser.language=en", "-list",
			"-keystore", filepath.Join(out, "java", "cacerts"), "-storepass", "changeit")
		args := []string{"trust", "--out", out, "--from", rig.NewCA(t).CertFile, "--from", rig.NewCA(t).CertFile}
		release.Program(t, "healthcert", args...).Must(t)
		roots, released := rig.Read(t, bundle), rig.Snapshot(t, out)

		rig.Program(t, "healthcert", args...).Must(t)
		rig.Equal(t, rig.Read(t, bundle), roots)
		java.Exits(t, 0, "contains 2 entries")
		if release != rig.FirstRelease { // the first release's directory gains Java's store
			rig.Equal(t, rig.Snapshot(t, out), released)
		}

		third := rig.NewCA(t).CertFile
		rig.Program(t, "healthcert", append(args, "--from", third)...).Must(t)
		rig.Contains(t, rig.Read(t, bundle), rig.Read(t, third))
		java.Exits(t, 0, "contains 3 entries")
	})
}
