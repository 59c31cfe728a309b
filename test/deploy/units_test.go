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
	atMostTwo := func(unit string) rig.Cmd {
		return rig.Command(rig.Peer(t, "systemd-analyze"), "security", "--offline=true", "--threshold=20", unit)
	}
	for _, unit := range unitFiles(t, "*.service") {
		// First boot runs once, and writes wherever the operator's flags say.
		if filepath.Base(unit) != "healthcert-bootstrap.service" {
			atMostTwo(unit).Exits(t, 0, "Overall exposure")
		}
	}
	atMostTwo(rig.Write(t, filepath.Join(rig.Dir(t), "open.service"), "[Service]\nExecStart=/bin/true\n")).Exits(t, 1, "Overall exposure")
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
