package up_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	gate       = "healthgate.service"
	renewer    = "healthcert.service"
	heartbeat  = "healthprobe-heartbeat.service"
	relay      = "healthprobe-relay.service"
	keysSocket = "healthprobe-jwks.socket"
	publisher  = "healthprobe-jwks.service"

	probeID = 64002
)

func allUnits() []string { return []string{gate, renewer, heartbeat, relay, keysSocket, publisher} }

// A machine is a node whose commands see an /etc of their own, with the packaged users, and
// testdata/systemctl in systemd's place. The system tests have the real one.
type machine struct {
	*node
	root string
	// bin may hold programs that come before those of the working tree.
	bin string
}

func newMachine(t *testing.T, agent *rig.Nomad) *machine {
	t.Helper()
	rig.NeedRoot(t)
	m := &machine{node: newNode(t, agent), root: rig.Dir(t), bin: rig.Dir(t)}
	rig.Write(t, m.path("etc/passwd"), fmt.Sprintf("root:x:0:0::/:\nhealthgate:x:64001:64001::/:\nhealthprobe:x:%[1]d:%[1]d::/:\n", probeID))
	rig.Write(t, m.path("etc/group"), fmt.Sprintf("root:x:0:\nhealthgate:x:64001:\nhealthprobe:x:%d:\nconsul:x:64003:\n", probeID))
	rig.Must(t, os.MkdirAll(m.path("systemd/system"), 0o755))
	rig.Write(t, m.path("units/consul.service.pid"), strconv.Itoa(agent.Consul.Pid()))
	if m.consul.TLS {
		rig.Must(t, os.Chmod(m.consul.Cert.KeyFile, 0o644))
	}
	t.Cleanup(func() {
		for _, unit := range allUnits() {
			if pid := m.pid(unit); pid != 0 {
				_ = syscall.Kill(pid, syscall.SIGKILL)
			}
			if log, err := os.ReadFile(m.path("units/" + unit + ".log")); err == nil && t.Failed() {
				t.Logf("%s printed:\n%s", unit, log)
			}
		}
	})
	return m
}

func (m *machine) path(name string) string { return filepath.Join(m.root, name) }

// run returns a command that runs on the machine.
func (m *machine) run(t *testing.T, args ...string) rig.Cmd {
	t.Helper()
	const script = `mount --bind "$0/etc" /etc && mount --bind "$0/systemd" /run/systemd &&
		mount -t tmpfs tmpfs /var/lib && exec "$@"`
	return rig.Command(slices.Concat([]string{rig.Peer(t, "unshare"), "--mount", "sh", "-c", script, m.root}, args)...).
		With(pathWith(t, m.bin, filepath.Join(rig.Root(), "test/up/testdata")), "UNITS="+m.path("units"))
}

func (m *machine) healthcert(t *testing.T, command string, flags ...string) rig.Cmd {
	t.Helper()
	return m.run(t, append([]string{"healthcert", command}, flags...)...)
}

// pid returns the process ID of a unit, or 0 if it is stopped.
func (m *machine) pid(unit string) int {
	text, _ := os.ReadFile(m.path("units/" + unit + ".pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

// units says which of our units are enabled and which run.
func (m *machine) units() string {
	var states []string
	for _, unit := range allUnits() {
		if _, err := os.Stat(m.path("units/" + unit + ".enabled")); err == nil {
			states = append(states, "enabled "+unit)
		}
		if m.pid(unit) != 0 {
			states = append(states, "running "+unit)
		}
	}
	return strings.Join(states, "\n")
}

// takeCalls returns the calls of systemctl that changed something, since it was last called.
func (m *machine) takeCalls() string {
	calls, _ := os.ReadFile(m.path("units/calls"))
	_ = os.Remove(m.path("units/calls"))
	return string(calls)
}

// breakUnit makes a unit run nothing when it is next started, until mend is called.
func (m *machine) breakUnit(t *testing.T, unit string) (mend func()) {
	t.Helper()
	path := rig.Write(t, m.path("units/"+unit+".broken"), "")
	return func() { rig.Must(t, os.Remove(path)) }
}

// files describes all that healthcert may write. Of the renewer's state file it gives only the
// name and mode, since a running renewer rewrites that whenever the config changes.
func (m *machine) files(t *testing.T) string {
	t.Helper()
	own := regexp.MustCompile(`(/renewer\.json \S+) .*`).ReplaceAllString(rig.Snapshot(t, m.path("etc"), m.Dir), "$1")
	return own + m.agentFiles(t)
}
