//go:build system && linux

package deploy_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/healthcert/healthcert/test/rig"
)

// The system tests run systemd and packages' scripts as root. This test checks
// that those cannot reach the real machine. It only looks, and tries nothing.
func TestSystemConfinement(t *testing.T) {
	m := rig.NewMachine(t, rig.NewLAN(t), "confined")
	// find -writable asks the kernel for permission, and writes nothing.
	const kernelSettings = `find /proc/sys /proc/sysrq-trigger /sys -type f -writable 2>/dev/null || true`
	const blockDevices = `find /dev -type b`
	rig.Contains(t, rig.Command("sh", "-c", kernelSettings).Must(t), "/proc/sys/kernel/", "/sys/fs/cgroup/")

	t.Run("a command on the disk", func(t *testing.T) {
		run := func(script string) string { return m.Offline("sh", "-ec", script).Must(t) }
		hasOwnNamespaces(t, run, "pid", "mnt", "net", "ipc", "uts", "cgroup")
		rig.Equal(t, run(kernelSettings), "")
		rig.Equal(t, run(blockDevices), "")
		rig.Equal(t, run(`cut -d' ' -f5 /proc/self/mountinfo`), "/\n/proc\n")

		const forFilesAndUsers = 1<<unix.CAP_CHOWN | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_FOWNER | 1<<unix.CAP_FSETID |
			1<<unix.CAP_SETFCAP | 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID | 1<<unix.CAP_SYS_CHROOT
		for _, set := range []string{"CapEff", "CapBnd"} {
			capabilities, err := strconv.ParseUint(strings.Fields(run("grep " + set + " /proc/self/status"))[1], 16, 64)
			rig.Must(t, err)
			rig.Equal(t, capabilities, forFilesAndUsers)
		}
	})

	t.Run("a booted machine", func(t *testing.T) {
		m.Boot(t)
		run := func(script string) string { return m.Sh(t, script) }
		hasOwnNamespaces(t, run, "user", "pid", "mnt", "net", "ipc", "uts", "cgroup")
		// One range of IDs, which does not start at the real root. So its capabilities count only inside.
		ids := strings.Fields(run("cat /proc/1/uid_map"))
		if len(ids) != 3 || ids[1] == "0" {
			t.Errorf("the machine's user IDs are mapped as %q", ids)
		}
		rig.Equal(t, run(blockDevices), "")
		rig.Equal(t, run(`findmnt --noheadings --output=vfs-options /proc/sys | cut -d, -f1`), "ro")

		// It may write only to the cgroups that were made for it, which its root owns.
		// Anyone may write cgroup.event_control, which only subscribes to events.
		for path := range strings.FieldsSeq(run(kernelSettings)) {
			if !strings.HasPrefix(path, "/sys/fs/cgroup/") {
				t.Errorf("the machine may write %s", path)
			}
		}
		rig.Equal(t, run(`find /sys/fs/cgroup -type f -writable ! -user root ! -name cgroup.event_control`), "")

		made := m.Command(t, "true")
		made.Must(t)
		m.PowerOff(t)
		made.Exits(t, 1, "nsenter: cannot open")
	})
}

// hasOwnNamespaces checks that a script and its process 1 share the namespaces, and the test does not.
func hasOwnNamespaces(t *testing.T, run func(script string) string, kinds ...string) {
	t.Helper()
	for _, kind := range kinds {
		ours, err := os.Readlink("/proc/self/ns/" + kind)
		rig.Must(t, err)
		theirs := strings.Fields(run("readlink /proc/self/ns/" + kind + " /proc/1/ns/" + kind))
		if len(theirs) != 2 || theirs[0] != theirs[1] || theirs[0] == ours {
			t.Errorf("the script and its process 1 are in %q, and the test in %s", theirs, ours)
		}
	}
}
