package bootstrap

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWhereTheDropInGoes(t *testing.T) {
	dirA, dirB := t.TempDir(), t.TempDir()
	fileA, fileB := rig.Write(t, filepath.Join(dirA, "a.hcl"), ""), rig.Write(t, filepath.Join(dirB, "b.hcl"), "")
	for _, c := range []struct {
		nomadConfig   []string
		dir, wantStep string
	}{
		{[]string{dirA, dirB}, dirB, "stops registering itself"},
		{[]string{dirA, fileB}, dirA, "stops registering itself"},
		{[]string{fileA, fileB}, dirB, "add: -config " + filepath.Join(dirB, nomadconf.DropInName)},
	} {
		file, step := nomadDropIn(c.nomadConfig)
		rig.Equal(t, file.path, filepath.Join(c.dir, nomadconf.DropInName))
		rig.Contains(t, step, c.wantStep)
	}
}

func TestAnAutoAdvertiseSettingThatDefeatsTheCheckerIsRefused(t *testing.T) {
	t.Parallel()
	for kind, c := range map[checker.Kind]struct{ setting, want string }{
		checker.ConsulScript: {"true", "zzz.hcl turns consul.auto_advertise on"},
		checker.ConsulTTL:    {"false", "zzz.hcl turns consul.auto_advertise off"},
	} {
		n := newTestNode(t)
		mustRun(t, n.firstRun()) // bootstrap's own drop-in must not count
		o := n.laterRun()
		o.Checker = kind
		mustPlan(t, o)
		rig.Write(t, n.path("nomad.d/zzz.hcl"), "consul { auto_advertise = "+c.setting+" }")
		_, err := plan(o)
		rig.Fails(t, err, c.want)
	}
}

func TestTheGroupOfConsulsFile(t *testing.T) {
	const root, consul, checks, staff = 0, 10, 20, 30
	all := map[string]int{"consul": consul, "checks": checks}
	for name, c := range map[string]struct {
		kind           checker.Kind
		identityGroup  string
		groups         map[string]int
		dirGroup, want int
	}{
		"Consul runs the script, so it has the identity's group": {checker.ConsulScript, "checks", all, staff, checks},
		"the relay's group is not Consul's":                      {checker.ConsulHTTP, "checks", all, staff, staff},
		"the directory's group":                                  {checker.ConsulScript, "", all, staff, staff},
		"the group consul, if the directory is root's":           {checker.ConsulScript, "", all, root, consul},
		"root, if there is no group consul":                      {checker.ConsulScript, "", nil, root, root},
	} {
		t.Run(name, func(t *testing.T) {
			spec, err := checker.Lookup(c.kind)
			rig.Must(t, err)
			got, err := consulGroup(spec, c.identityGroup, c.dirGroup, func(name string) (int, error) {
				if id, ok := c.groups[name]; ok {
					return id, nil
				}
				return 0, fmt.Errorf("no group %s", name)
			})
			rig.Must(t, err)
			rig.Equal(t, got, c.want)
		})
	}
}

func TestAConsulTokenIsNeitherPrintedNorLeftPublic(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	o := n.firstRun()
	o.ConsulTokenFile, o.DryRun = rig.Write(t, n.path("token"), "hunter2\n"), true
	_, out := mustRun(t, o)
	rig.Contains(t, out, `"token": "(hidden)"`)
	rig.Lacks(t, out, "hunter2")

	o.DryRun = false
	mustRun(t, o)
	rig.Contains(t, rig.Read(t, n.services()), "hunter2")
	rig.Must(t, os.Chmod(n.services(), 0o644))
	mustRun(t, o)
	info, err := os.Stat(n.services())
	rig.Must(t, err)
	rig.Equal(t, info.Mode().Perm(), 0o640)
}
