// Package up_test runs "healthcert up" and "healthcert down" beside real Nomad and Consul.
package up_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const isolatedVariable = "UP_TEST_IS_ISOLATED"

// TestMain runs the tests in namespaces of their own, if it is root. There a default address such as
// Consul's leads nowhere, and temporary files have a path outside /tmp, which the packaged units hide.
func TestMain(m *testing.M) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 || os.Getenv(isolatedVariable) != "" {
		os.Exit(m.Run())
	}
	// Building a release may need the network. If it fails, the tests that use the release say why.
	build := exec.Command(os.Args[0], "-test.run=^TestTheReleasesBuild$")
	build.Env = append(os.Environ(), isolatedVariable+"=1")
	_ = build.Run()

	const script = `mount -t tmpfs -o mode=755 tmpfs /run && mkdir /run/t /run/systemd && mount --bind "$0" /run/t &&
		PATH=$PATH:/usr/sbin:$PEERS ip link set lo up && TMPDIR=/run/t exec "$@"`
	cmd := exec.Command("unshare", append([]string{"--mount", "--net", "sh", "-c", script, os.TempDir()}, os.Args...)...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "PEERS="+rig.Root()+"/.peers/bin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		if _, ran := errors.AsType[*exec.ExitError](err); !ran {
			fmt.Fprintln(os.Stderr, err)
		}
		os.Exit(1)
	}
}

func TestTheReleasesBuild(t *testing.T) {
	for _, release := range rig.Releases() {
		release.Program(t, "healthcert", "--version").Exits(t, 0, "healthcert")
	}
}
