package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// First boot marks the node as done when bootstrap succeeds, so nothing else may pass for success.
func TestFirstBootRefusesWhatSetsNothingUp(t *testing.T) {
	run := func(args ...string) error {
		_, err := firstBootRequest(append([]string{"--node=a"}, args...))
		return err
	}
	t.Setenv("HEALTHCERT_CONFIG", "healthcert.hcl")
	rig.Must(t, run())
	rig.Must(t, run("--ca-key", "--dev"))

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

func TestFirstBootReadsARetiredCheckerAsConsulAndIgnoresItsGroup(t *testing.T) {
	for name, want := range map[string]string{
		"consul-script": "[consul] ", "consul-ttl": "[consul] ", "consul-http": "[consul] ", "haproxy": "[haproxy] consul",
	} {
		r, err := firstBootRequest([]string{"--checker=" + name, "--group=consul"})
		rig.Must(t, err)
		rig.Equal(t, fmt.Sprint(r.Kinds, " ", r.Group), want)
	}
}

func TestFirstBootCanStage(t *testing.T) {
	r, err := firstBootRequest([]string{"--stage"})
	rig.Must(t, err)
	rig.Equal(t, r.Stage, true)
}
