package deploy_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func unitFiles(t *testing.T, pattern string) []string {
	t.Helper()
	units, err := filepath.Glob(inRepo("deploy/systemd/" + pattern))
	rig.Must(t, err)
	if len(units) == 0 {
		t.Fatal("no units")
	}
	return units
}

func TestUnitsAreValid(t *testing.T) {
	t.Parallel()
	// verify wants the programs to exist, so the copies name those of the working tree.
	local := strings.NewReplacer("/usr/bin/", filepath.Dir(rig.Binary(t, "healthcert"))+"/", "/usr/lib/healthcert/", inRepo("deploy/packages")+"/")
	dir, args := rig.Dir(t), []string{rig.Peer(t, "systemd-analyze"), "verify", "--recursive-errors=no", "--man=no"}
	for _, unit := range unitFiles(t, "*") {
		args = append(args, rig.Write(t, filepath.Join(dir, filepath.Base(unit)), local.Replace(rig.Read(t, unit))))
	}
	rig.Equal(t, rig.Command(args...).Exits(t, 0).Output(), "")

	rig.Edit(t, filepath.Join(dir, "healthgate.service"), "ProtectHome", "ProtectHoem")
	rig.Contains(t, rig.Command(args...).Run(t).Output(), "ProtectHoem")
}

func TestUnitsAreHardened(t *testing.T) {
	t.Parallel()
	withinLimit := func(unit string) rig.Cmd {
		threshold := "--threshold=20"
		if strings.HasPrefix(filepath.Base(unit), "healthcert") { // the renewer is root, and may reach any address
			threshold = "--threshold=21"
		}
		return rig.Command(rig.Peer(t, "systemd-analyze"), "security", "--offline=true", threshold, unit)
	}
	for _, unit := range unitFiles(t, "*.service") {
		// First boot runs once, and writes wherever the operator's flags say.
		if filepath.Base(unit) != "healthcert-bootstrap.service" {
			withinLimit(unit).Exits(t, 0, "Overall exposure")
		}
	}
	open := rig.Write(t, filepath.Join(rig.Dir(t), "open.service"), "[Service]\nExecStart=/bin/true\n")
	withinLimit(open).Exits(t, 1, "Overall exposure")
}

// The renewer's service and its timer need the same sandbox, so that a config works under both.
func TestRenewersShareOneSandbox(t *testing.T) {
	t.Parallel()
	sandbox := func(unit string) string {
		_, text, found := strings.Cut(rig.Read(t, inRepo("deploy/systemd/"+unit)), "EnvironmentFile=")
		rig.Equal(t, found, true)
		text, _, _ = strings.Cut(text, "\n[Install]")
		return text
	}
	rig.Equal(t, sandbox("healthcert-renew.service"), sandbox("healthcert.service"))
}

func TestNoUnitFiltersAddresses(t *testing.T) {
	t.Parallel()
	for _, unit := range unitFiles(t, "*") {
		rig.Lacks(t, rig.Read(t, unit), "\nIPAddressDeny=")
	}
}

// systemd 239, which RHEL 8 has, skips a setting that it does not know. But it refuses these two forms.
func TestNothingThatSystemd239Refuses(t *testing.T) {
	t.Parallel()
	for _, unit := range unitFiles(t, "*.service") {
		if text := rig.Read(t, unit); strings.Contains(text, "\nType=oneshot") {
			rig.Lacks(t, text, "\nRestart=")
		}
	}
	rig.Lacks(t, rig.Read(t, inRepo("deploy/packages/healthcert.sysusers")), "-:")
}

func TestSysusersKeepsTheUsersOfAnEarlierRelease(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	current := inRepo("deploy/packages/healthcert.sysusers")
	earlier := rig.Write(t, filepath.Join(rig.Dir(t), "earlier.conf"),
		"u healthgate -\nu healthgate-keys -:healthgate\nu healthprobe -\n")
	passwdAfter := func(files ...string) string {
		root := rig.Dir(t)
		rig.Must(t, os.Mkdir(filepath.Join(root, "etc"), 0o755))
		for _, file := range files {
			rig.Command(rig.Peer(t, "systemd-sysusers"), "--root", root, file).Must(t)
		}
		return rig.Read(t, filepath.Join(root, "etc/passwd"))
	}
	rig.Contains(t, passwdAfter(current), "healthgate:", "healthgate-keys:", "healthprobe:")
	rig.Equal(t, passwdAfter(earlier, current), passwdAfter(earlier))
}

func TestGoInstall(t *testing.T) {
	t.Parallel()
	// With a replace directive, "go install MODULE/cmd/...@VERSION" would refuse.
	rig.Contains(t, rig.Command("go", "mod", "edit", "-json").In(rig.Root()).Must(t), `"Require"`)
	rig.Lacks(t, rig.Command("go", "mod", "edit", "-json").In(rig.Root()).Must(t), `"Old"`)
	bin := rig.Dir(t)
	rig.Command("go", "install", "./cmd/...").With("GOBIN="+bin, "CGO_ENABLED=0").In(rig.Root()).Must(t)
	installed, err := os.ReadDir(bin)
	rig.Must(t, err)
	rig.Equal(t, len(installed), len(programs))
	for _, program := range programs {
		rig.Command(filepath.Join(bin, program), "--version").Exits(t, 0, program)
	}
}
