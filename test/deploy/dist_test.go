//go:build system && linux

package deploy_test

import (
	"crypto/sha256"
	"debug/elf"
	"debug/macho"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// makeDist builds the last commit, in a new clone that has no tag and no remote.
func makeDist(t *testing.T, page *rig.Page, umask string) (clone string) {
	rig.Peer(t, "goreleaser")
	clone = filepath.Join(rig.Dir(t), "clone")
	const script = `umask "$0" && git clone --quiet --no-tags "$1" "$2" && cd "$2" && git remote remove origin && ln -s "$1/.peers" . && `
	// Four platforms from a cold cache can take longer than Run waits.
	build := rig.Command("sh", "-c", script+page.Block(t, "Build the packages", "sh"), umask, rig.Root(), clone).Start(t)
	rig.Within(t, 20*rig.Patience, "make dist ends", func() error {
		if !build.Exited() {
			return os.ErrDeadlineExceeded
		}
		return nil
	})
	rig.Equal(t, build.Wait(t), 0)
	return clone
}

func TestSystemDist(t *testing.T) {
	page := rig.OpenPage(t, "install.md", rig.NomadCA(t))
	clone := makeDist(t, page, "022")
	dist := filepath.Join(clone, "dist")
	rig.Equal(t, rig.Read(t, filepath.Join(makeDist(t, page, "077"), "dist", "checksums.txt")), rig.Read(t, filepath.Join(dist, "checksums.txt")))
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
			sbom := program + "_" + version + "_linux_" + arch + ".cdx.json"
			rig.Contains(t, sums, sbom+": OK")
			digest := fmt.Sprintf("%x", sha256.Sum256([]byte(rig.Read(t, filepath.Join(linux, program)))))
			rig.Contains(t, rig.Read(t, filepath.Join(dist, sbom)), "CycloneDX", "pkg:golang/golang.org/x/sync@", digest)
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
		rig.Write(t, filepath.Join(dir, "policy.json"), `{"default": [{"type": "reject"}]}`)
		rig.Peer(t, "buildah")
		const keepToOneDirectory = `buildah --root "$D/storage" --runroot "$D/run" --storage-driver vfs ` +
			`build --signature-policy "$D/policy.json" --isolation chroot --output "$D/root"`
		host.Inside(t, page.Command(t, "Build the container image", "buildah build", keepToOneDirectory).With("D="+dir).In(clone)).Must(t)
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
