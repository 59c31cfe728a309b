// Package tutorial_test follows docs/tutorial.md, with real Nomad and Consul on their default ports.
package tutorial_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestTheTutorial(t *testing.T) {
	host, page := rig.NewLAN(t), rig.OpenPage(t, "tutorial.md", rig.NewCA(t))
	build := page.Command(t, "Build healthcert", "make build", "make build GOFLAGS=-buildvcs=false")
	build.In(rig.Root()).With("HOME=" + os.Getenv("HOME")).Must(t) // which holds Go's caches

	// A user with no rights may be unable to enter the clone, so the programs are copied out of it.
	bin, home := rig.Dir(t), rig.Dir(t)
	built, err := filepath.Glob(filepath.Join(rig.Root(), "bin", "health*"))
	rig.Must(t, err)
	rig.Command(append([]string{"cp", "--target-directory", bin, rig.Peer(t, "nomad"), rig.Peer(t, "consul")}, built...)...).Must(t)
	rig.Must(t, os.Chmod(home, 0o777))

	steps := []struct {
		heading     string
		showsOutput bool
	}{
		{"Start Consul", false},
		{"Start Nomad with client certificates", false},
		{"Find it in DNS", true},
		{"Kill it", true},
		{"Attach healthcert", true},
		{"Start its programs", true},
		{"Kill it again", true},
		{"Clean up", false},
	}
	const separator = "=== the next step\n"
	var script strings.Builder
	for _, step := range steps {
		script.WriteString(page.Block(t, step.heading, "sh") + "printf '" + separator + "'\n")
	}
	shell := rig.Command("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "timeout", "180", "bash", "-euo", "pipefail", "-c", script.String()+"wait")
	path := "PATH=" + bin + ":" + filepath.Dir(rig.Peer(t, "dig")) + ":/usr/bin:/bin"
	outputs := strings.Split(host.Inside(t, shell).In(home).With(path, "HOME="+home, "TMPDIR="+home).Must(t), separator)

	dirs, err := filepath.Glob(filepath.Join(home, "tmp.*"))
	rig.Must(t, err)
	for i, step := range steps {
		if !step.showsOutput {
			continue
		}
		// The page leaves lines out where it has "...".
		got, parts := strings.ReplaceAll(outputs[i], dirs[0], "/tmp/tmp.x"), strings.Split(page.Block(t, step.heading, ""), "...\n")
		if len(parts) == 1 {
			rig.Equal(t, got, parts[0])
		}
		rig.Contains(t, got, parts...)
	}
}
