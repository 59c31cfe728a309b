package mainjob_test

import (
	"path/filepath"
	"slices"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestBootstrapWithNoFlagsChoosesANodeCAAndTheHeartbeat(t *testing.T) {
	t.Parallel()
	n := nodeWithoutAgent(t, rig.NomadOptions{})
	theirs := filepath.Dir(n.Nomad.ConfigDir) // it holds Consul's directory too
	before := rig.Snapshot(t, theirs)
	n.Bootstrap(t).Exits(t, 0, "--node-ca", "heartbeat.env", "issued")
	rig.Contains(t, rig.Read(t, n.Config), "node-ca.pem")
	rig.Equal(t, rig.Snapshot(t, theirs), before)

	// A node that has an issuer keeps it.
	other := nodeWithoutAgent(t, rig.NomadOptions{})
	other.Bootstrap(t, "--ca-key", other.Nomad.CA.KeyFile).Must(t)
	other.Bootstrap(t).Must(t)
	rig.Lacks(t, rig.Read(t, other.Config), "node-ca.pem")
}

func TestBootstrapChoosesTheRelayOnlyWithNoSignOfConsul(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	host := rig.NewLAN(t) // where no Consul answers at the default address
	empty, withConsul := t.TempDir(), filepath.Dir(rig.Peer(t, "consul"))
	for name, c := range map[string]struct {
		consulBlock, path string
		flags             []string
		want              string
	}{
		"no sign":             {path: empty, want: "relay.env"},
		"Nomad's config":      {consulBlock: "consul {}", path: empty, want: "heartbeat.env"},
		"the program":         {path: withConsul, want: "heartbeat.env"},
		"--consul-config-dir": {path: empty, flags: []string{"--consul-config-dir", empty}, want: "heartbeat.env"},
	} {
		t.Run(name, func(t *testing.T) {
			n := nodeWithoutAgent(t, rig.NomadOptions{})
			rig.Write(t, filepath.Join(n.Nomad.ConfigDir, "consul.hcl"), c.consulBlock+"\n")
			bootstrap := n.Healthcert(t, "bootstrap", "--nomad-config", n.Nomad.ConfigDir, "--state-dir", n.StateDir)
			bootstrap.Args = slices.Concat([]string{"env", "PATH=" + c.path}, bootstrap.Args, c.flags)
			host.Inside(t, bootstrap).Exits(t, 0, c.want)
		})
	}
}
