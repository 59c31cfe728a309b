package rig

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// A Machine is a Debian container under real systemd, on a LAN. Nomad and
// Consul are in its /usr/local/bin. It runs in a user namespace whose root is an
// unprivileged user outside, so it cannot change the kernel or the real machine.
type Machine struct {
	Host
	Name string
	root string
	// nspawn is nil while the machine is off.
	nspawn *Process
	// initDir leads to the /proc directory of the machine's process 1.
	initDir string
}

// firstMachineID is the ID that a machine's root has outside the machine.
const firstMachineID = 1<<30 + 1<<16

// NewMachine returns a fresh Debian, not yet booted.
func NewMachine(t testing.TB, lan *LAN, name string) *Machine {
	t.Helper()
	Peer(t, "debootstrap")
	base := strings.TrimSpace(Command(filepath.Join(Root(), "scripts", "rootfs.sh")).Must(t))
	m := (&Machine{root: base}).Clone(t, lan, name)
	// cloud-init must look for no metadata service, and leave disks and packages alone.
	Write(t, m.Path("/etc/cloud/cloud.cfg.d/99-test.cfg"), `datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [bootcmd, write-files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts-user]
`)
	Write(t, m.Path(cloudInitOff), "")
	return m
}

const cloudInitOff = "/etc/cloud/cloud-init.disabled"

// Clone copies the disk of a machine that is off.
func (m *Machine) Clone(t testing.TB, lan *LAN, name string) *Machine {
	t.Helper()
	clone := &Machine{Host: lan.Join(t), Name: name, root: filepath.Join(Dir(t), "root")}
	Command("cp", "--archive", "--reflink=auto", m.root, clone.root).Must(t)
	Write(t, clone.Path("/etc/hostname"), name+"\n")
	Write(t, clone.Path("/etc/hosts"), "127.0.0.1 localhost "+name+"\n")
	Write(t, clone.Path("/etc/machine-id"), "")
	return clone
}

// Path returns where the test finds one of the machine's files.
func (m *Machine) Path(path string) string { return filepath.Join(m.root, path) }

// Offline returns a command that runs as root on the disk of a machine that is off.
func (m *Machine) Offline(args ...string) Cmd {
	return Command(slices.Concat([]string{filepath.Join(Root(), "scripts", "confine.sh"), m.root}, args)...)
}

// SetUserData has cloud-init run the user data at the next boot.
func (m *Machine) SetUserData(t testing.TB, userData string) {
	t.Helper()
	Write(t, m.Path("/var/lib/cloud/seed/nocloud/user-data"), userData)
	Write(t, m.Path("/var/lib/cloud/seed/nocloud/meta-data"), "instance-id: "+m.Name+"\n")
	Must(t, os.Remove(m.Path(cloudInitOff)))
}

// Boot starts the machine and waits until systemd answers. A failed test shows its journal.
func (m *Machine) Boot(t testing.TB) {
	t.Helper()
	id := "hc" + strings.ToLower(rand.Text())
	t.Cleanup(func() { _ = os.Remove("/run/systemd/nspawn/propagate/" + id) }) // left where /run is a disk
	args := []string{
		Peer(t, "systemd-nspawn"), "--boot", "--quiet", "--register=no", "--keep-unit", "--console=pipe",
		"--link-journal=no", "--resolv-conf=off", "--timezone=off", "--settings=no",
		"--directory=" + m.root, "--machine=" + id, "--hostname=" + m.Name,
		// An ID-mapped mount keeps the usual owners on the disk, so that tests can write to it.
		fmt.Sprintf("--private-users=%d:65536", firstMachineID), "--private-users-ownership=map",
		"--rlimit=RLIMIT_NPROC=4096",
	}
	for _, name := range []string{"nomad", "consul"} {
		program, err := filepath.EvalSymlinks(Peer(t, name))
		Must(t, err)
		args = append(args, "--bind-ro="+program+":/usr/local/bin/"+name)
	}
	// A container outlives a killed systemd-nspawn, so a test that dies sends SIGTERM.
	const enter = `IFS=:; for group in $CGROUPS; do echo $$ >"$group/cgroup.procs" || exit; done; exec setpriv --pdeathsig TERM "$@"`
	nspawn := Command(slices.Concat([]string{"sh", "-c", enter, "sh"}, args)...).With("CGROUPS=" + strings.Join(newCgroups(t, id), ":"))
	// systemd-nspawn cannot combine --private-users with --network-namespace-path, so it
	// starts in the namespace. The machine has no privilege there, and sshd needs port 22.
	m.Inside(t, Command("sh", "-c", "echo 0 >/proc/sys/net/ipv4/ip_unprivileged_port_start")).Must(t)
	p := m.Inside(t, nspawn).Start(t)
	m.nspawn = p
	t.Cleanup(func() {
		if m.nspawn == p && !p.Exited() {
			m.PowerOff(t)
		}
	})
	p.Await(t, m.Name+" starts systemd", func() error { return m.findInit(t) })
	p.Await(t, m.Name+" boots", m.Command(t, "systemctl", "is-active", "basic.target").ExitsWith(t, 0))
	t.Cleanup(func() {
		if m.nspawn == p && t.Failed() {
			journal := m.Command(t, "journalctl", "--boot", "--no-hostname", "--lines=60").Run(t)
			t.Logf("the journal of %s:\n%s", m.Name, journal.Output())
		}
	})
}

// findInit sets initDir. It keeps the directory open, because an open one stops
// working when its process ends, while a process ID may pass to another process.
func (m *Machine) findInit(t testing.TB) error {
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%[1]d/task/%[1]d/children", m.nspawn.Pid()))
	for pid := range strings.FieldsSeq(string(children)) {
		dir, err := os.Open("/proc/" + pid)
		if err != nil {
			continue
		}
		path := fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), dir.Fd())
		// Only the container's first process has 1 for its innermost ID.
		status, _ := os.ReadFile(path + "/status")
		if strings.Contains(string(status), "Name:\tsystemd\n") && strings.Contains(string(status), "NSpid:\t"+pid+"\t1\n") {
			t.Cleanup(func() { _ = dir.Close() })
			m.initDir = path
			return nil
		}
		_ = dir.Close()
	}
	return errors.New("systemd has not started")
}

// newCgroups makes a cgroup for one container below the test's own, in each
// hierarchy that systemd uses. Containers that shared a cgroup would take each
// other's services for their own. The name is the same in every hierarchy,
// because systemd-nspawn would otherwise create the missing ones.
func newCgroups(t testing.TB, name string) (groups []string) {
	t.Helper()
	for line := range strings.Lines(Read(t, "/proc/self/cgroup")) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		mount, usedBySystemd := map[string]string{"name=systemd": "/sys/fs/cgroup/systemd", "": "/sys/fs/cgroup/unified"}[fields[1]]
		if !usedBySystemd {
			continue
		}
		if _, err := os.Stat(mount); err != nil {
			mount = "/sys/fs/cgroup" // cgroup v2 alone
		}
		group := filepath.Join(mount, fields[2], "healthcert-test-"+name)
		Must(t, os.Mkdir(group, 0o755))
		t.Cleanup(func() { Eventually(t, "the machine's processes end", func() error { return removeCgroup(group) }) })
		groups = append(groups, group)
	}
	return groups
}

func removeCgroup(group string) error {
	var dirs []string
	err := filepath.WalkDir(group, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return err
	})
	for _, dir := range slices.Backward(dirs) {
		err = errors.Join(err, os.Remove(dir))
	}
	return err
}

// PowerOff shuts the machine down cleanly.
func (m *Machine) PowerOff(t testing.TB) {
	t.Helper()
	m.nspawn.Signal(t, syscall.SIGTERM)
	m.nspawn.Wait(t)
	m.nspawn = nil
}

// Command returns a command that runs as root in the booted machine. Once the
// machine is off, the command fails without running.
func (m *Machine) Command(t testing.TB, args ...string) Cmd {
	t.Helper()
	if m.nspawn == nil {
		t.Fatalf("%s is off", m.Name)
	}
	enter := []string{Peer(t, "nsenter"), "--root=" + m.initDir + "/root", "--wd=" + m.initDir + "/root", "--mount=" + m.initDir + "/ns/mnt"}
	for _, kind := range []string{"user", "pid", "net", "ipc", "uts", "cgroup"} {
		enter = append(enter, "--"+kind+"="+m.initDir+"/ns/"+kind)
	}
	env := []string{"/usr/bin/env", "--ignore-environment", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "HOME=/root", "CHECKPOINT_DISABLE=1"}
	return Command(slices.Concat(enter, env, args)...)
}

// Sh runs a script in the machine, which must succeed, and returns its output without the last newline.
func (m *Machine) Sh(t testing.TB, script string, args ...string) string {
	t.Helper()
	return strings.TrimSuffix(m.Command(t, slices.Concat([]string{"sh", "-ec", script, "sh"}, args)...).Must(t), "\n")
}

// PublicIP is in a range for documentation. It is neither private nor local, so a filter takes it for the internet.
const PublicIP = "203.0.113.1"

// ReachInPublic lets the machine reach servers on the test's loopback at their own ports of PublicIP, which the
// LAN's bridge takes. No packet leaves the LAN. The machine resolves the name to PublicIP.
func (m *Machine) ReachInPublic(t testing.TB, lan *LAN, name string, addresses ...string) {
	t.Helper()
	lan.RunIP(t, "address replace "+PublicIP+"/32 dev lan")
	m.RunIP(t, "route replace "+PublicIP+"/32 via "+lan.IP)
	Write(t, m.Path("/etc/hosts"), Read(t, m.Path("/etc/hosts"))+PublicIP+" "+name+"\n")
	for _, address := range addresses {
		_, port, err := net.SplitHostPort(address)
		Must(t, err)
		ln, err := within(lan.Host, func() (net.Listener, error) { return net.Listen("tcp", PublicIP+":"+port) })
		Must(t, err)
		forward(ln, Host{}, address)
	}
}

// Consul returns the machine's Consul agent, which must be on its default ports.
func (m *Machine) Consul(t testing.TB) *Consul {
	t.Helper()
	return &Consul{Address: Loopback(m.Expose(t, 8500)), dns: m.Expose(t, 8600)}
}
