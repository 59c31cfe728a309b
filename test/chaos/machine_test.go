//go:build chaos

package chaos_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// The default paths, as a machine's own programs see them.
const (
	configDir    = "/etc/healthcert"
	configFile   = configDir + "/healthcert.hcl"
	heartbeatEnv = configDir + "/heartbeat.env"
	stateDir     = "/var/lib/healthcert"
	identityDir  = stateDir + "/consul"
	tokenFile    = "/var/lib/consul-token" // outside stateDir, which one fault removes
)

// A machine is a host with its own /etc, /var/lib and /run/systemd, so that healthcert runs there as packaged.
type machine struct {
	t    testing.TB
	host rig.Host
	// root holds those three directories, and the installed programs in bin.
	root string
	// holder is the process that keeps the machine's mounts.
	holder *rig.Process
}

func newMachine(t testing.TB, host rig.Host) *machine {
	m := &machine{t: t, host: host, root: rig.Dir(t)}
	rig.Write(t, m.path("/etc/passwd"), "root:x:0:0::/:\nhealthgate:x:64001:64001::/:\nhealthprobe:x:64002:64002::/:\n")
	rig.Write(t, m.path("/etc/group"), "root:x:0:\nhealthgate:x:64001:\nhealthprobe:x:64002:\n")
	for _, dir := range []string{"/bin", "/var/lib", "/run/systemd/system"} {
		rig.Must(t, os.MkdirAll(m.path(dir), 0o755))
	}
	// This disk is small enough to fill.
	rig.Command("mount", "-t", "tmpfs", "-o", "size=256k,mode=755", "tmpfs", m.path("/var/lib")).Must(t)
	t.Cleanup(func() { rig.Command("umount", "--lazy", m.path("/var/lib")).Must(t) })

	const script = `for dir in /var/lib /run/systemd /etc; do mount --bind "$0$dir" $dir; done
		echo ready; exec sleep infinity`
	m.holder = host.Inside(t, rig.Command(rig.Peer(t, "unshare"), "--mount", "sh", "-ec", script, m.root)).Start(t)
	m.holder.Await(t, "the machine has its mounts", m.holder.Logged("ready"))
	return m
}

// path returns where the test finds one of the machine's files.
func (m *machine) path(path string) string { return filepath.Join(m.root, path) }

// command returns a command that runs as root on the machine, with the stand-ins in testdata for systemd's programs.
func (m *machine) command(args ...string) rig.Cmd {
	enter := []string{rig.Peer(m.t, "nsenter"), "--net", "--mount", fmt.Sprint("--target=", m.holder.Pid())}
	standIns := filepath.Join(rig.Root(), "test", "chaos", "testdata")
	return rig.Command(slices.Concat(enter, args)...).With("PATH=" + m.path("/bin") + ":" + standIns + ":/usr/bin:/bin")
}

func (m *machine) healthcert(args ...string) rig.Cmd {
	return m.command(append([]string{"healthcert"}, args...)...)
}

// unpack puts a release's programs in place, as the package manager does. Those that are running go on.
func (m *machine) unpack(binary func(testing.TB, string) string) {
	m.deletePrograms()
	for _, name := range programNames() {
		rig.Must(m.t, os.Symlink(binary(m.t, name), m.path("/bin/"+name)))
	}
}

func (m *machine) deletePrograms() {
	for _, name := range programNames() {
		rig.Must(m.t, os.RemoveAll(m.path("/bin/"+name)))
	}
}

func programNames() []string { return []string{"healthcert", "healthgate", "healthprobe"} }
