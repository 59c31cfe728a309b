package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
)

// A Sandbox is a host with a name, a network, an /etc and a /var/lib of its own, so a page's commands run with their default
// paths and addresses. testdata/systemctl takes systemd's place. The package's TestMain must be RunIsolated.
type Sandbox struct {
	Host
	Name string
	// Env is the environment of its commands.
	Env  []string
	root string
	// workDir is where commands run. Sandboxes may share it, which stands for the operator copying files.
	workDir string
}

// NewSandbox adds a sandbox to a LAN. It has the users that the package makes, prometheus, and nobody for Nomad's tasks.
func NewSandbox(t testing.TB, lan *LAN, name, workDir string) *Sandbox {
	t.Helper()
	s := &Sandbox{Host: lan.Join(t), Name: name, root: Dir(t), workDir: workDir}
	users, groups := "root:x:0:0::/:\nnobody:x:65534:65534::/:\n", "root:x:0:\nnogroup:x:65534:\n"
	for i, user := range []string{"healthgate", "healthprobe", "prometheus"} {
		users += fmt.Sprintf("%s:x:%[2]d:%[2]d::/:\n", user, 64001+i)
		groups += fmt.Sprintf("%s:x:%d:\n", user, 64001+i)
	}
	Write(t, s.Path("/etc/passwd"), users)
	Write(t, s.Path("/etc/group"), groups)
	for _, dir := range []string{"/var/lib", "/run/systemd/system", "/units"} {
		Must(t, os.MkdirAll(s.Path(dir), 0o755))
	}
	Must(t, os.CopyFS(s.Path("/etc/alternatives"), os.DirFS("/etc/alternatives"))) // Debian's awk is there

	path := []string{filepath.Join(Root(), "test/rig/testdata"), filepath.Dir(Binary(t, "healthcert"))}
	for _, peer := range []string{"nomad", "consul", "openssl", "curl", "jq"} {
		path = append(path, filepath.Dir(Peer(t, peer)))
	}
	path = append(path, "/usr/bin", "/bin")
	s.Env = []string{"PATH=" + strings.Join(path, ":"), "HOME=" + workDir, "UNITS=" + s.Path("/units")}
	s.Env = append(s.Env, thrift(t)...) // for the Nomad that systemctl restarts
	t.Cleanup(func() { s.stopUnits(t) })
	return s
}

// Path returns where the test finds one of the sandbox's files.
func (s *Sandbox) Path(name string) string { return filepath.Join(s.root, name) }

// Sh returns a command that runs a script as root in the sandbox.
func (s *Sandbox) Sh(t testing.TB, script string) Cmd {
	t.Helper()
	const enter = `for dir in /var/lib /run/systemd /etc; do mount --bind "$0$dir" $dir || exit; done
		hostname "$1" && shift && exec "$@"`
	launcher := []string{Peer(t, "unshare"), "--mount", "--uts", "sh", "-c", enter, s.root, s.Name}
	shell := []string{"bash", "-euo", "pipefail", "-c", script}
	return s.Inside(t, Command(slices.Concat(launcher, shell)...)).In(s.workDir).With(s.Env...)
}

// Adopt lets systemctl signal a process that the test has started.
func (s *Sandbox) Adopt(t testing.TB, unit string, process *Process) {
	t.Helper()
	file := Write(t, s.Path("/units/"+unit+".service.pid"), strconv.Itoa(process.Pid()))
	t.Cleanup(func() {
		if text, _ := os.ReadFile(file); string(text) == strconv.Itoa(process.Pid()) {
			_ = os.Remove(file) // the rig ends this process
		}
	})
}

// RunNomad starts an agent that was made for the sandbox's Host. Its config becomes /etc/nomad.d, its TLS files
// /etc/nomad.d/tls, and its process the unit nomad.
func (s *Sandbox) RunNomad(t testing.TB, agent *Nomad) {
	t.Helper()
	Must(t, os.Symlink(agent.ConfigDir, s.Path("/etc/nomad.d")))
	Must(t, os.Symlink(filepath.Dir(agent.CAFile), filepath.Join(agent.ConfigDir, "tls")))
	agent.Start(t)
	s.Adopt(t, "nomad", agent.Process)
}

func (s *Sandbox) stopUnits(t testing.TB) {
	files, _ := filepath.Glob(s.Path("/units/*.pid"))
	for _, file := range files {
		pid, err := strconv.Atoi(strings.TrimSpace(Read(t, file)))
		Must(t, err)
		_ = syscall.Kill(pid, syscall.SIGKILL)
		log, _ := os.ReadFile(strings.TrimSuffix(file, ".pid") + ".log")
		if t.Failed() && len(log) > 0 {
			t.Logf("%s on %s printed:\n%s", filepath.Base(file), s.Name, log[max(len(log)-1500, 0):])
		}
	}
}
