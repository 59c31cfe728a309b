package main

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// First boot marks the node as done when bootstrap succeeds, so nothing else may pass for success.
func TestFirstBootRefusesWhatSetsNothingUp(t *testing.T) {
	ca, dir := rig.NewCA(t), t.TempDir()
	t.Chdir(dir)
	// These arguments fail only at the last one, a missing key. So nothing is written, even if a refusal is lost.
	run := func(args ...string) error {
		_, err := bootstrapWithArgs(t.Context(), append([]string{"--agent-ca", ca.CertFile, "--node=a", "--state-dir", filepath.Join(dir, "state"), "--ca-key=missing.pem"}, args...))
		return err
	}
	t.Setenv("HEALTHCERT_CONFIG", filepath.Join(dir, "healthcert.hcl"))
	rig.Fails(t, run(), "missing.pem")
	rig.Fails(t, run("--ca-key", "--dev"), "--dev: no such file")

	for _, dashes := range []string{"-", "--"} {
		for _, flag := range []string{"dry-run", "dry-run=true", "undo", "undo=1", "dev", "config=other.hcl"} {
			name, _, _ := strings.Cut(flag, "=")
			rig.Fails(t, run(dashes+flag), "--"+name+" has no place at first boot")
		}
		for _, flag := range []string{"help", "h", "help=true", "version", "generate-bash-completion", "-dry-run=", "no-start"} {
			rig.Fails(t, run(dashes+flag), "bootstrap.args: ")
		}
	}
	rig.Fails(t, run("--", "--dry-run"), "unexpected argument")
	rig.Fails(t, run("help"), "unexpected argument")
}
