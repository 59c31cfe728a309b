//go:build system && linux

package kubernetes_test

import (
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	sandboxVariable = "KUBELET_TEST_SANDBOX"
	// firstID is the host's ID for the sandbox's root. A kubelet that is the
	// host's root changes the host's sysctls, even from a user namespace.
	firstID = 1 << 30
	idCount = 1 << 16
)

func inSandbox() bool { return os.Getenv(sandboxVariable) != "" }

// A stage is a copy of the parts of the repository that the test needs, which the sandbox's user can read.
type stage string

// newStage also holds the programs of a cluster and a node, any further peers, and our own programs.
func newStage(t *testing.T, peers ...string) stage {
	rig.NeedRoot(t)
	s := stage(rig.Dir(t))
	rig.Write(t, s.path("go.mod"), "") // for rig.Root
	for _, name := range slices.Concat(nodePrograms, []string{"etcd", "kube-apiserver", "kubectl"}, peers) {
		s.add(t, locate(t, name), ".peers", "bin", name)
	}
	for _, dir := range []string{"deploy/kubernetes", "docs", "test/kubernetes/testdata"} {
		rig.Must(t, os.CopyFS(s.path(dir), os.DirFS(filepath.Join(rig.Root(), dir))))
	}
	rig.Command("go", "build", "-o", s.path("programs")+"/", "./testdata/orders", "../../cmd/...").With("CGO_ENABLED=0").Must(t)
	return s
}

// locate finds a peer or a CNI plugin. It prefers the program itself to its wrapper
// in .peers/bin, because the sandbox's user may not be able to reach the wrapper's target.
func locate(t *testing.T, name string) string {
	unpacked := filepath.Join(rig.Root(), ".peers", "debian")
	for _, dir := range []string{unpacked + "/usr/bin", unpacked + "/usr/sbin", unpacked + "/usr/lib/cni", "/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"} {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return rig.Peer(t, name)
}

func (s stage) path(names ...string) string { return filepath.Join(string(s), filepath.Join(names...)) }

func (s stage) add(t *testing.T, from string, to ...string) {
	from, err := filepath.EvalSymlinks(from)
	rig.Must(t, err)
	rig.Must(t, os.MkdirAll(filepath.Dir(s.path(to...)), 0o755))
	if os.Link(from, s.path(to...)) != nil {
		rig.Command("cp", from, s.path(to...)).Must(t)
	}
}

// rerun runs the current test again as process 1 of new user, network, mount,
// PID, UTS and IPC namespaces. When it ends, the kernel ends every container and drops every mount.
func (s stage) rerun(t *testing.T) {
	self, err := os.Executable()
	rig.Must(t, err)
	s.add(t, self, "sandbox.test")
	rig.Must(t, os.Mkdir(s.path("tmp"), 0o755))
	rig.Must(t, os.Chown(s.path("tmp"), firstID, firstID))

	ids := []syscall.SysProcIDMap{{ContainerID: 0, HostID: firstID, Size: idCount}}
	cmd := exec.Command(s.path("sandbox.test"), "-test.v", "-test.parallel=8", "-test.timeout=15m", "-test.run=^"+t.Name()+"$")
	cmd.Dir = string(s)
	cmd.Env = []string{sandboxVariable + "=1", "CI=true", "TMPDIR=" + s.path("tmp"), "HOME=" + s.path("tmp"), "PATH=" + s.path(".peers", "bin") + ":/usr/sbin:/usr/bin:/sbin:/bin"}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true,
		Credential: &syscall.Credential{},
	}
	// The sandbox exits when this pipe closes, so it cannot outlast a test that is killed.
	stdin, err := cmd.StdinPipe()
	rig.Must(t, err)
	defer stdin.Close()
	output, err := cmd.CombinedOutput()
	t.Logf("in the sandbox:\n%s", output)
	rig.Must(t, err)
	rig.Contains(t, string(output), "--- PASS: "+t.Name()+" ")
}

// prepareSandbox checks that the test is in the sandbox, hides the fixed paths
// that the kubelet and containerd write to, and adds the node's address.
func prepareSandbox(t *testing.T) {
	interfaces, err := net.Interfaces()
	rig.Must(t, err)
	hasNetwork := slices.ContainsFunc(interfaces, func(i net.Interface) bool { return i.Flags&net.FlagUp != 0 })
	if os.Getpid() != 1 || hasNetwork || strings.Fields(rig.Read(t, "/proc/self/uid_map"))[1] == "0" {
		t.Fatalf("%s is set outside the sandbox; unset it", sandboxVariable)
	}
	go func() {
		_, _ = os.Stdin.Read(make([]byte, 1))
		os.Exit(1)
	}()
	rig.Must(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
	rig.Must(t, syscall.Mount("proc", "/proc", "proc", syscall.MS_NOSUID|syscall.MS_NODEV|syscall.MS_NOEXEC, ""))
	for _, dir := range []string{"/run", "/var/lib", "/var/log"} {
		rig.Must(t, syscall.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
	rig.Must(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_SHARED, ""))
	rig.Command(rig.Peer(t, "ip"), "link", "set", "lo", "up").Must(t)
	rig.Command(rig.Peer(t, "ip"), "address", "add", nodeIP+"/32", "dev", "lo").Must(t)
}
