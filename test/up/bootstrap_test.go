package up_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestBootstrapAsksALiveConsulAboutTheToken(t *testing.T) {
	t.Parallel()
	n := newNode(t, startAgent(t, rig.ConsulOptions{ACL: true}, false))
	before := n.agentFiles(t)
	unknown := rig.Write(t, filepath.Join(rig.Dir(t), "token"), "11111111-2222-3333-4444-555555555555")
	n.Bootstrap(t, "--consul-token-file", unknown).Exits(t, 1, "Consul does not know", "Nothing was written")
	n.Bootstrap(t, "--dry-run").Exits(t, 0, "does not let a caller with no token")
	output := n.Bootstrap(t, "--consul-token-file", n.tokenFile).Exits(t, 0, "--node-ca", "Start the heartbeat").Output()
	rig.Lacks(t, output+rig.Read(t, filepath.Join(n.StateDir, "bootstrap.json")), "does not let", n.Nomad.ConsulToken)
	rig.Equal(t, n.agentFiles(t), before)
}

func TestTheRetiredCheckersAreRefusedWithTheUpgradeStep(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	n.Bootstrap(t, "--checker", "consul").Must(t)
	for _, checker := range retiredCheckers() {
		for _, args := range [][]string{{"up", "--checker"}, {"bootstrap", "--checker"}, {"down", "--checker"}, {"config"}} {
			n.Healthcert(t, append(args, checker)...).Exits(t, 2, checker+" is retired", "use consul", "healthcert up")
		}
	}
}

func TestThePrintedCommandKeepsALinkInThePathOfHealthprobe(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	current := filepath.Join(rig.Dir(t), "current")
	rig.Must(t, os.Symlink(filepath.Dir(rig.Binary(t, "healthcert")), current))
	for _, program := range []string{filepath.Join(current, "healthcert"), "healthcert"} {
		command := n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--dry-run").With("PATH=" + current)
		command.Args = append([]string{"/usr/bin/env", program}, command.Args[1:]...)
		command.Exits(t, 0, " "+filepath.Join(current, "healthprobe")+" heartbeat")
	}
}

func TestTwoBootstrapsWaitForEachOther(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	checkers := []string{"consul", "http", "haproxy", "blackbox"}
	var runs []*rig.Process
	for _, checker := range checkers {
		runs = append(runs, n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", checker).Start(t))
	}
	for _, run := range runs {
		rig.Equal(t, run.Wait(t), 0)
	}
	files := []string{"heartbeat.env", "relay.env", "haproxy.cfg", "blackbox.yml"}
	rig.Contains(t, rig.Snapshot(t, n.Dir), files...)
	n.Healthcert(t, "bootstrap", "--undo").Must(t)
	rig.Lacks(t, rig.Snapshot(t, n.Dir), append(files, "hcl.lock")...)
}
