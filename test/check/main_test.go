// Package check_test breaks a node in one way at a time, beside real Nomad and
// Consul, and shows that up, bootstrap, verify or status names the fault.
package check_test

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const isolatedVariable = "CHECK_TEST_IS_ISOLATED"

// TestMain runs the tests in namespaces of their own, if it is root. There a test may use Consul's
// default address, and temporary files have a path outside /tmp, which the packaged units hide.
func TestMain(m *testing.M) {
	if runtime.GOOS != "linux" || os.Geteuid() != 0 || os.Getenv(isolatedVariable) != "" {
		os.Exit(m.Run())
	}
	const script = `set -e
		mount -t tmpfs -o mode=755 tmpfs /run
		mkdir /run/t /run/systemd
		mount --bind "$0" /run/t
		PATH=$PATH:/usr/sbin:$PEERS ip link set lo up
		TMPDIR=/run/t exec "$@"`
	cmd := exec.Command("unshare", "--mount", "--net", "sh", "-c", script, os.TempDir())
	cmd.Args = append(cmd.Args, os.Args...)
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "PEERS="+rig.Root()+"/.peers/bin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
