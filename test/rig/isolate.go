package rig

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"
)

const isolatedVariable = "HEALTHCERT_TEST_IS_ISOLATED"

// RunIsolated is a TestMain that runs the tests in namespaces of their own, if it is root. There a test may use a
// default address such as Consul's, and temporary files have a path outside /tmp, which the packaged units hide.
// The tests named in online run once before that, to fill a cache while they still have the network.
func RunIsolated(m *testing.M, online ...string) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 || os.Getenv(isolatedVariable) != "" {
		os.Exit(m.Run())
	}
	env := append(os.Environ(), isolatedVariable+"=1", "PEERS="+Root()+"/.peers/bin")
	for _, name := range online {
		test := exec.Command(os.Args[0], "-test.run=^"+name+"$")
		test.Env = env
		_ = test.Run() // if it fails, it fails again below and says why
	}

	const script = `set -e
		mount -t tmpfs -o mode=755 tmpfs /run
		mkdir /run/t /run/systemd
		mount --bind "$0" /run/t
		PATH=$PATH:/usr/sbin:$PEERS ip link set lo up
		TMPDIR=/run/t exec "$@"`
	cmd := exec.Command("unshare", "--mount", "--net", "sh", "-c", script, os.TempDir())
	cmd.Args = append(cmd.Args, os.Args...)
	cmd.Env, cmd.Stdout, cmd.Stderr = env, os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
