package mainjob_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestACheckPassesAmongManyStalledConnections(t *testing.T) {
	t.Parallel()
	n := rig.StartNode(t, rig.NomadOptions{})
	rig.Crowd(t, n.GateAddress, rig.TLSConfig(n.Nomad.CA.Pool(), rig.LoadIdentity(t, n.Identity)), 2000)
	for range 20 {
		n.Probe(t).Exits(t, 0)
		if files := n.Gate.OpenFiles(t); files > 600 {
			t.Fatalf("the gate has %d files open", files)
		}
		// The table is not a snapshot, so a row may be missed or repeated. State 01 is ESTABLISHED.
		if toNomad := strings.Count(rig.Read(t, "/proc/net/tcp"), fmt.Sprintf("0100007F:%04X 01 ", n.Nomad.HTTP)); toNomad > 5 {
			t.Fatalf("Nomad has %d connections", toNomad)
		}
	}
}
