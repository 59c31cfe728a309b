package bootstrap

import (
	"io"
	"os"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/test/rig"
)

func TestPlanningADryRunAndARepeatedRunWriteNothing(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	before := rig.Snapshot(t, n.dir)
	o := n.firstRun()
	mustPlan(t, o)
	o.DryRun = true
	_, out := mustRun(t, o)
	rig.Contains(t, out, "would write", "would issue")
	rig.Equal(t, rig.Snapshot(t, n.dir), before)

	_, out = mustRun(t, n.firstRun())
	rig.Contains(t, out, "wrote", "issued", "\nRemaining steps:")
	after := rig.Snapshot(t, n.dir)
	rig.Equal(t, after == before, false)

	_, out = mustRun(t, n.firstRun())
	rig.Contains(t, out, "The checker's files are as before")
	rig.Equal(t, rig.Snapshot(t, n.dir), after)
}

func TestFilesThatAreNoLongerNeededAreRemoved(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	mustRun(t, n.firstRun())
	o := n.firstRun()
	o.Node = "renamed"
	renamed := n.path("consul.d/healthcert-renamed.json")
	result, _ := mustRun(t, o)
	equalLists(t, result.Files, renamed, n.dropIn())
	equalLists(t, result.Removed, n.services())

	o.Checker = checker.HAProxy
	result, out := mustRun(t, o)
	equalLists(t, result.Removed, renamed, n.dropIn())
	equalLists(t, n.record(t).Files, n.path("etc/haproxy.cfg"))
	rig.Equal(t, exists(n.services()) || exists(renamed) || exists(n.dropIn()), false)
	rig.Contains(t, out, "Restart Nomad, so that it registers itself again")
}

func TestARunThatStopsHalfwayRecordsOldAndNewFiles(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	mustRun(t, n.firstRun())
	o := n.laterRun()
	o.Checker = checker.HAProxy
	p := mustPlan(t, o)
	rig.Must(t, os.Mkdir(n.path("etc/haproxy.cfg"), 0o755)) // makes the write fail
	_, err := p.Apply(t.Context(), io.Discard)
	rig.Fails(t, err, "haproxy.cfg")
	equalLists(t, n.record(t).Files, n.path("etc/haproxy.cfg"), n.services(), n.dropIn())
}

func TestUndoRemovesOnlyTheCheckersFiles(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	mustRun(t, n.firstRun())
	undo := func(o Options) (removed []string, printed string) {
		var out strings.Builder
		result, err := Undo(o, &out)
		rig.Must(t, err)
		return result.Removed, out.String()
	}
	before := rig.Snapshot(t, n.dir)
	_, out := undo(Options{ConfigPath: n.laterRun().ConfigPath, DryRun: true})
	rig.Contains(t, out, "would remove")
	rig.Equal(t, rig.Snapshot(t, n.dir), before)

	removed, out := undo(n.laterRun())
	equalLists(t, removed, n.services(), n.dropIn())
	rig.Contains(t, out, "Restart Nomad", "Stop the gate and the renewer")
	rig.Equal(t, exists(n.services()) || exists(n.dropIn()), false)
	for _, kept := range []string{"etc/healthcert.hcl", "nomad.d/nomad.hcl", "state/delegate/key.pem", "state/consul/cert.pem"} {
		rig.Equal(t, exists(n.path(kept)), true)
	}

	_, out = undo(n.laterRun())
	rig.Contains(t, out, "Nothing to undo")
}

func TestUndoNeedsTheStateDirectoryIfTheConfigIsBroken(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	mustRun(t, n.firstRun())
	o := n.laterRun()
	rig.Write(t, o.ConfigPath, "agent {")
	_, err := Undo(o, io.Discard)
	rig.Fails(t, err, "give --state-dir")

	o.StateDir = n.path("state")
	rig.Must(t, os.Remove(n.services())) // a file that is already gone is no error
	result, err := Undo(o, io.Discard)
	rig.Must(t, err)
	equalLists(t, result.Removed, n.dropIn())
}
