package mainjob_test

import (
	"path/filepath"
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
