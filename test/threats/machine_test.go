package threats_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	stateDir  = "/var/lib/healthcert"
	tokenFile = "/etc/healthcert/consul-token"
)

// A machine has a network, an /etc and a /var/lib of its own, so the page's commands run with their default paths
// and addresses. testdata/systemctl takes systemd's place.
type machine struct {
	rig.Host
	name string
	root string
	// workDir is where commands run. All machines share it, which stands for the operator copying files.
	workDir string
	env     []string
	// nomad and consul are nil on a machine with no agent.
	nomad  *rig.Nomad
	consul *rig.Consul
}

func newMachine(t *testing.T, lan *rig.LAN, name, workDir string) *machine {
	t.Helper()
	m := &machine{Host: lan.Join(t), name: name, root: rig.Dir(t), workDir: workDir}
	users, groups := "root:x:0:0::/:\n", "root:x:0:\n"
	for i, user := range []string{"healthgate", "healthprobe", "prometheus"} {
		users += fmt.Sprintf("%s:x:%[2]d:%[2]d::/:\n", user, 64001+i)
		groups += fmt.Sprintf("%s:x:%d:\n", user, 64001+i)
	}
	rig.Write(t, m.path("/etc/passwd"), users)
	rig.Write(t, m.path("/etc/group"), groups)
	for _, dir := range []string{"/var/lib", "/run/systemd/system", "/units"} {
		rig.Must(t, os.MkdirAll(m.path(dir), 0o755))
	}
	rig.Must(t, os.CopyFS(m.path("/etc/alternatives"), os.DirFS("/etc/alternatives"))) // Debian's awk is there

	path := []string{
		filepath.Join(rig.Root(), "test/threats/testdata"), filepath.Join(rig.Root(), "test/up/testdata"),
		filepath.Dir(rig.Binary(t, "healthcert")),
	}
	for _, peer := range []string{"nomad", "consul", "openssl", "curl", "jq"} {
		path = append(path, filepath.Dir(rig.Peer(t, peer)))
	}
	path = append(path, "/usr/bin", "/bin")
	m.env = []string{"PATH=" + strings.Join(path, ":"), "HOME=" + workDir, "UNITS=" + m.path("/units")}
	t.Cleanup(func() { m.stopUnits(t) })
	return m
}

// path returns where the test finds one of the machine's files.
func (m *machine) path(name string) string { return filepath.Join(m.root, name) }

// sh returns a command that runs a script as root on the machine.
func (m *machine) sh(t *testing.T, script string) rig.Cmd {
	t.Helper()
	const enter = `for dir in /var/lib /run/systemd /etc; do mount --bind "$0$dir" $dir || exit; done; exec "$@"`
	launcher := []string{rig.Peer(t, "unshare"), "--mount", "sh", "-c", enter, m.root}
	shell := []string{"bash", "-euo", "pipefail", "-c", script}
	return m.Inside(t, rig.Command(slices.Concat(launcher, shell)...)).In(m.workDir).With(m.env...)
}

// adopt lets systemctl signal a process that the test has started.
func (m *machine) adopt(t *testing.T, unit string, process *rig.Process) {
	t.Helper()
	file := rig.Write(t, m.path("/units/"+unit+".service.pid"), strconv.Itoa(process.Pid()))
	t.Cleanup(func() {
		if text, _ := os.ReadFile(file); string(text) == strconv.Itoa(process.Pid()) {
			_ = os.Remove(file) // the rig ends this process
		}
	})
}

func (m *machine) stopUnits(t *testing.T) {
	files, _ := filepath.Glob(m.path("/units/*.pid"))
	for _, file := range files {
		pid, err := strconv.Atoi(strings.TrimSpace(rig.Read(t, file)))
		rig.Must(t, err)
		_ = syscall.Kill(pid, syscall.SIGKILL)
		log, _ := os.ReadFile(strings.TrimSuffix(file, ".pid") + ".log")
		if t.Failed() && len(log) > 0 {
			t.Logf("%s on %s printed:\n%s", filepath.Base(file), m.name, log[max(len(log)-1500, 0):])
		}
	}
}

// identity returns a copy of the certificate and the key that an identity has now.
func (m *machine) identity(t *testing.T, name string) rig.Cert {
	t.Helper()
	return rig.Save(t, rig.LoadIdentity(t, m.path(stateDir+"/"+name)).Pair)
}

// signer returns a copy of the machine's delegate or node CA.
func (m *machine) signer(t *testing.T) rig.Cert {
	t.Helper()
	dir := m.path(stateDir + "/delegate")
	return rig.Save(t, rig.Load(t, dir+"/cert.pem", dir+"/key.pem").Pair)
}
