//go:build system && linux

package deploy_test

import (
	"debug/elf"
	"debug/macho"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// It builds the last commit, in a clone that has no tag and no remote.
func TestSystemDist(t *testing.T) {
	rig.Peer(t, "goreleaser")
	clone := filepath.Join(rig.Dir(t), "clone")
	rig.Command("git", "clone", "--quiet", "--no-tags", rig.Root(), clone).Must(t)
	rig.Command("git", "remote", "remove", "origin").In(clone).Must(t)
	rig.Must(t, os.Symlink(inRepo(".peers"), filepath.Join(clone, ".peers")))
	// Four platforms from a cold cache can take longer than Run waits.
	build := rig.Command("make", "dist").In(clone).Start(t)
	rig.Within(t, 20*rig.Patience, "make dist ends", func() error {
		if !build.Exited() {
			return os.ErrDeadlineExceeded
		}
		return nil
	})
	rig.Equal(t, build.Wait(t), 0)
	dist := filepath.Join(clone, "dist")
	version := "0.0.0+g" + strings.TrimSpace(rig.Command("git", "rev-parse", "--short", "HEAD").In(clone).Must(t))
	sums := rig.Command("sha256sum", "--check", "checksums.txt").In(dist).Must(t)

	for arch, cpu := range map[string]struct {
		linux elf.Machine
		mac   macho.Cpu
	}{"amd64": {elf.EM_X86_64, macho.CpuAmd64}, "arm64": {elf.EM_AARCH64, macho.CpuArm64}} {
		name := func(system string) string { return "healthcert_" + version + "_" + system + "_" + arch }
		unpack := func(system string) string {
			dir := rig.Dir(t)
			rig.Contains(t, rig.Command("tar", "-xvf", filepath.Join(dist, name(system)+".tar.gz")).In(dir).Must(t), "LICENSE", "man/healthcert.1", "completions/_healthprobe")
			return dir
		}
		rig.Contains(t, sums, name("linux")+".deb: OK", name("linux")+".rpm: OK", name("linux")+".tar.gz: OK", name("darwin")+".tar.gz: OK")
		rig.Equal(t, rig.Command(rig.Peer(t, "dpkg-deb"), "--field", filepath.Join(dist, name("linux")+".deb"), "Architecture").Must(t), arch+"\n")
		linux, mac := unpack("linux"), unpack("darwin")
		for _, program := range programs {
			forLinux, err := elf.Open(filepath.Join(linux, program))
			rig.Must(t, err)
			rig.Equal(t, forLinux.Machine, cpu.linux)
			rig.Equal(t, forLinux.Section(".interp"), nil)
			rig.Must(t, forLinux.Close())
			forMac, err := macho.Open(filepath.Join(mac, program))
			rig.Must(t, err)
			rig.Equal(t, forMac.Cpu, cpu.mac)
			rig.Must(t, forMac.Close())
		}
	}

	t.Run("the container", func(t *testing.T) {
		dir, host := rig.Dir(t), rig.NewLAN(t)
		root := filepath.Join(dir, "root")
		policy := rig.Write(t, filepath.Join(dir, "policy.json"), `{"default": [{"type": "reject"}]}`)
		host.Inside(t, rig.Command(rig.Peer(t, "buildah"), "--root", filepath.Join(dir, "storage"), "--runroot", filepath.Join(dir, "run"), "--storage-driver", "vfs",
			"build", "--signature-policy", policy, "--isolation", "chroot", "--platform", "linux/"+runtime.GOARCH,
			"--file", inRepo("deploy/container/Containerfile"), "--output", root, dist)).Must(t)
		rig.Must(t, os.Chmod(root, 0o755)) // Buildah exports into a private directory
		rig.Equal(t, len(strings.Fields(rig.Command("find", root, "-type", "f").Must(t))), len(programs))
		inside := func(program string, args ...string) rig.Cmd {
			return host.Inside(t, rig.Command(append([]string{"chroot", "--userspec=65532:65532", root, "/usr/bin/" + program}, args...)...))
		}
		for _, program := range programs {
			inside(program, "--version").Exits(t, 0, version)
		}
	})
}
