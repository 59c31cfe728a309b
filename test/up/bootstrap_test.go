package up_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestScriptModeOnALiveCluster(t *testing.T) {
	t.Parallel()
	n := newNode(t, startAgent(t, rig.ConsulOptions{ACL: true}, false))
	caKey, a := []string{"--ca-key", n.Nomad.CA.KeyFile}, n.Nomad
	before := n.agentFiles(t)
	unknown := rig.Write(t, filepath.Join(rig.Dir(t), "token"), "11111111-2222-3333-4444-555555555555")
	for _, checker := range []string{"consul-script", "consul-ttl"} {
		n.Bootstrap(t, append(caKey, "--checker", checker, "--consul-token-file", unknown)...).Exits(t, 1, "Consul does not know", "Nothing was written")
	}
	rig.Equal(t, n.agentFiles(t), before)

	for _, flags := range [][]string{append(caKey, "--dry-run"), caKey} {
		rig.Lacks(t, n.Bootstrap(t, append(flags, "--checker", "consul-script")...).Exits(t, 0).Output(), a.ConsulToken)
	}
	services := filepath.Join(n.consul.ConfigDir, "healthcert-node-1.json")
	rig.Contains(t, rig.Read(t, services), a.ConsulToken)
	info, err := os.Stat(services)
	rig.Must(t, err)
	rig.Equal(t, info.Mode().Perm()&0o007, 0)

	// Nomad may drop its own services right after the reload, so ours must not wait for their first check.
	n.StartGate(t)
	n.consul.Reload(t)
	checks, err := n.consul.API().Get("/v1/agent/checks?filter=" + `CheckID+matches+"^healthcert-"`)
	rig.Must(t, err)
	rig.Contains(t, checks, "passing")
	rig.Lacks(t, checks, "critical")
	rig.Eventually(t, "Nomad's token puts them in the catalog", n.consul.Passing(3))
}

func TestDownLeavesNoStandInWhereNothingRuns(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "consul-script").Exits(t, 0, "zz-healthcert.hcl", "healthcert-node-1.json")
	n.Healthcert(t, "down").Exits(t, 0, "node-1 is down")
	rig.Lacks(t, rig.Snapshot(t, filepath.Dir(n.Nomad.ConfigDir)), "healthcert")
}

func TestTheCheckKeepsALinkInThePathOfHealthprobe(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	current := filepath.Join(rig.Dir(t), "current")
	rig.Must(t, os.Symlink(filepath.Dir(rig.Binary(t, "healthcert")), current))
	for _, program := range []string{filepath.Join(current, "healthcert"), "healthcert"} {
		command := n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "consul-script", "--dry-run").With("PATH=" + current)
		command.Args = append([]string{"/usr/bin/env", program}, command.Args[1:]...)
		command.Exits(t, 0, `"`+filepath.Join(current, "healthprobe")+`"`)
	}
}

func TestTwoBootstrapsWaitForEachOther(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	checkers := []string{"consul-script", "consul-ttl", "haproxy", "blackbox"}
	var runs []*rig.Process
	for _, checker := range checkers {
		runs = append(runs, n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", checker).Start(t))
	}
	for _, run := range runs {
		rig.Equal(t, run.Wait(t), 0)
	}
	n.Healthcert(t, "bootstrap", "--undo").Must(t)
	rig.Lacks(t, rig.Snapshot(t, n.Dir, filepath.Dir(n.Nomad.ConfigDir)), "zz-healthcert.hcl", "healthcert-node-1.json", "heartbeat.env", "haproxy.cfg", "blackbox.yml", "hcl.lock")
}
