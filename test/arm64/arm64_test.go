//go:build matrix

// Package arm64_test runs the arm64 programs under qemu, beside a real Nomad of this machine's kind.
package arm64_test

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestTheProgramsRunOnARM64(t *testing.T) {
	qemu, dir := rig.Peer(t, "qemu-aarch64-static"), rig.Dir(t)
	rig.Command("go", "build", "-trimpath", "-tags=nobadger,nobbolt,nomysql,nopgx", "-o", dir+"/", "./cmd/...").
		With("GOOS=linux", "GOARCH=arm64", "CGO_ENABLED=0").In(rig.Root()).Must(t)
	emulated := func(native rig.Cmd) rig.Cmd {
		program := filepath.Join(dir, filepath.Base(native.Args[0]))
		return rig.Command(slices.Concat([]string{qemu, program}, native.Args[1:])...).With("PATH=" + filepath.Dir(rig.Peer(t, "nomad")) + ":" + os.Getenv("PATH"))
	}
	emulated(rig.Program(t, "healthcert", "bootstrap", "--dev")).Exits(t, 0, "real Nomad", "and for nothing else")

	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	emulated(n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "haproxy")).Must(t)
	gate := emulated(rig.Program(t, "healthgate", "--config", n.Config)).Start(t)
	gate.Await(t, "the gate serves", gate.Logged("msg=serving"))
	emulated(n.Probe(t)).Exits(t, 0, "healthy")
	n.Nomad.Kill()
	emulated(n.Probe(t)).Exits(t, 2, "unhealthy")
}
