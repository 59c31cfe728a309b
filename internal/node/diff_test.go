package node

import (
	"maps"
	"testing"

	"pgregory.net/rapid"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestDiff(t *testing.T) {
	ca := rig.NewCA(t)
	first, second := ca.Delegate(t, "web-1").Pair, ca.Delegate(t, "web-1").Pair
	signed := func(f *Facts) { f.Issuer.Signer = first }
	running, err := desire(t, State{StateDir: "/state"}, up(render.Consul, render.HTTP), signed)
	rig.Must(t, err)
	running.Purgeable = []string{"/state/delegate"}
	keep := func(*State) {}
	moved := Request{Goal: Up, Kinds: []render.Kind{render.HTTP}, RelayListen: "10.0.0.1:99"}

	for name, c := range map[string]struct {
		// spoil turns the running node into the one that the command finds.
		spoil   func(*State)
		request Request
		tweak   func(*Facts)
		want    string
	}{
		"a new node": {func(s *State) { *s = State{} }, up(render.Consul), signed,
			"record, install delegate, issue consul, write healthcert.hcl, write heartbeat.env, " +
				"attach web-1, start healthgate, start healthcert, start heartbeat"},
		"nothing new": {keep, up(), nil, ""},
		"a new signer": {keep, up(), func(f *Facts) { f.Issuer.Signer = second },
			"install delegate, issue consul"},
		"an earlier key that a crash has left": {func(s *State) { s.Signer.KeepsEarlierKey = true }, up(), nil,
			"install delegate"},
		"new arguments": {keep, moved, nil,
			"record, write relay.env, restart relay, record"},
		"new arguments from bootstrap": {func(s *State) { s.Record.Outdated = []Unit{RelayUnit} }, up(), nil,
			"restart relay, record"},
		"a new config": {keep, Request{Goal: Up, Allow: Allow{policy.Health: {"lb-1"}}}, nil,
			"write healthcert.hcl, reload healthgate, reload healthcert"},
		"a new name": {keep, Request{Goal: Up, Node: "web-2"}, nil,
			"record, issue consul, write healthcert.hcl, write heartbeat.env, stop heartbeat, detach web-1, " +
				"attach web-2, reload healthgate, reload healthcert, start heartbeat, record"},
		"a unit that was disabled": {func(s *State) { s.Units[GateUnit] = UnitState{Active: true} }, up(), nil,
			"start healthgate"},
		"a retired checker": {func(s *State) { s.StandIn = StandIn{"/consul.d/our.json", true} },
			Request{Goal: Up, Group: "other"}, nil,
			"retire our.json, issue consul, write healthcert.hcl, restart healthgate, reload healthcert"},
		"a stand-in that can go": {func(s *State) { s.StandIn.Path = "/consul.d/our.json" }, up(),
			func(f *Facts) { f.StandInCanGo = true }, "remove stand-in our.json"},
		"one checker less": {keep, down(render.Consul), nil,
			"record, stop heartbeat, detach web-1, remove heartbeat.env, record"},
		"down": {keep, down(), nil,
			"stop heartbeat, stop relay, stop healthcert, stop healthgate, detach web-1, " +
				"remove heartbeat.env, remove relay.env, record"},
		"a purge": {keep, Request{Goal: Purge}, nil,
			"stop heartbeat, stop relay, stop healthcert, stop healthgate, detach web-1, " +
				"remove heartbeat.env, remove relay.env, " +
				"erase consul, remove healthcert.hcl, erase delegate, no record"},
	} {
		t.Run(name, func(t *testing.T) {
			have := running
			have.Units = maps.Clone(running.Units)
			c.spoil(&have)
			want, err := desire(t, have, c.request, c.tweak)
			rig.Must(t, err)
			rig.Equal(t, summarize(Diff(have, want)), c.want)
		})
	}
}

// drawRequest returns a command that works on any state of the node.
// It leaves the checker consul to test/up, since that needs a Consul.
func drawRequest(t *rapid.T, n *testNode, goals ...Goal) Request {
	all := []render.Kind{render.HTTP, render.HAProxy, render.Blackbox, render.Prometheus, render.JWKS}
	kinds := rapid.SliceOfNDistinct(rapid.SampledFrom(all), 1, 2, rapid.ID).Draw(t, "kinds")
	r := n.first(rapid.SampledFrom(goals).Draw(t, "goal"), kinds...)
	if r.Goal.takesDown() {
		if r.Goal == Purge || rapid.Bool().Draw(t, "all") {
			r.Kinds = nil
		}
		return Request{Goal: r.Goal, ConfigPath: r.ConfigPath, StateDir: r.StateDir, Kinds: r.Kinds}
	}
	r.Issuer = rapid.SampledFrom([]IssuerFlags{r.Issuer, {NodeCA: true}}).Draw(t, "issuer")
	r.Node = rapid.SampledFrom([]string{"", "web-2"}).Draw(t, "node")
	r.GateListen = rapid.SampledFrom(n.gateAddresses).Draw(t, "gate")
	r.Allow = rapid.SampledFrom([]Allow{nil, {policy.Health: {"lb-1"}}, {policy.Health: nil}}).Draw(t, "allow")
	return r
}

func TestApplyingADiffLeavesNoneAndUndoingItRestoresTheStart(t *testing.T) {
	n := newTestNode(t) // each case starts from what the last one has left
	rig.Property(t, func(rt *rapid.T) {
		r := drawRequest(rt, n, Provision, FirstBoot, FirstBoot, Down, Purge)
		if r.Goal.SetsUp() {
			start := n.describe(t)
			a, undo := n.cutShort(t, r, rapid.IntRange(1, 20).Draw(rt, "changes"))
			rig.Equal(t, n.describe(t) != start, len(a.plan.Changes) > 0)
			rig.Must(t, a.Undo(t.Context(), undo))
			rig.Equal(t, n.describe(t), start)
		}
		n.mustRun(t, r)
		rig.Equal(t, summarize(n.mustPlan(t, r).Changes), "")
	})
}

func TestACommandThatIsCutShortIsFinishedByAnyOther(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	setUp, purge := n.first(FirstBoot, render.HTTP, render.Prometheus), n.later(Purge)
	setUp.Issuer = IssuerFlags{}
	n.mustRun(t, setUp)
	running := maps.Clone(n.units)
	n.mustRun(t, purge)
	commands := []Request{setUp, n.later(Down), purge}
	for _, cut := range commands {
		for count, more := 1, true; more; count++ {
			for _, next := range commands {
				if cut.Goal != FirstBoot {
					n.mustRun(t, setUp)
				}
				killed, err := takeLock(t.Context(), cut)
				rig.Must(t, err)
				rig.Must(t, killed.noteStateDir(setUp.StateDir))
				a, _ := n.cutShort(t, cut, count)
				killed.held.Unlock()
				more = count < len(a.plan.Changes)

				n.mustRun(t, next)
				rig.Equal(t, summarize(n.mustPlan(t, next).Changes), "")
				rig.Equal(t, maps.Equal(n.units, running), next.Goal == FirstBoot)
				rig.Equal(t, len(n.units) > 0, next.Goal == FirstBoot)
				rig.Equal(t, next.Goal == FirstBoot && len(n.keys(t)) == 0, false)
				n.mustRun(t, purge)
				rig.Equal(t, len(n.keys(t)), 0)
				rig.Lacks(t, n.describe(t), n.path("etc")+"/", "bootstrap.json")
			}
		}
	}
}
