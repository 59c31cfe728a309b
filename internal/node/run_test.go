package node

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestADryRunAndARepeatedRunWriteNothing(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	before, dry := n.describe(t), n.first(Provision)
	dry.DryRun = true
	rig.Equal(t, n.mustRun(t, dry).Changed, true)
	rig.Contains(t, n.output.String(), "would write", "would issue")
	rig.Equal(t, n.describe(t), before)

	rig.Equal(t, n.mustRun(t, n.first(Provision)).Changed, true)
	after := n.describe(t)
	for _, again := range []Request{n.first(Provision), n.later(Provision), dry} {
		rig.Equal(t, n.mustRun(t, again).Changed, false)
	}
	rig.Equal(t, n.describe(t), after)
}

func TestAFailureHalfwayIsUndone(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(FirstBoot, render.HTTP))
	r := n.first(FirstBoot, render.JWKS)
	r.Node, n.failures = "renamed", map[string]error{"enable": errors.New("masked")}
	n.refuses(t, r, "healthprobe-jwks.socket did not start", "masked", "Rolled back")
	n.failures = nil
	n.mustRun(t, r)
}

func TestTheNodesName(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	nomadsName := "web-1"
	for _, c := range []struct{ why, nomads, flag, want string }{
		{"a new node takes Nomad's name", "Web-1", "", "web-1"},
		{"that follows a renaming", "web-2", "", "web-2"},
		{"unless it cannot go in a certificate", "web 3!", "", "web-2"},
		{"the flag wins", "web-4", "chosen", "chosen"},
		{"and outlasts a renaming", "web-5", "", "chosen"},
	} {
		rig.Edit(t, n.path("nomad.d/nomad.hcl"), nomadsName, c.nomads)
		r := n.first(Provision, render.HTTP)
		nomadsName, r.Node = c.nomads, c.flag
		n.mustRun(t, r)
		rig.Equal(t, c.why+": "+n.config(t).Node, c.why+": "+c.want)
	}
	r := n.later(Provision)
	r.Node = "web 6!"
	n.refuses(t, r, "with --node")
}

func TestTheOperatorsConfigAndEditsSurvive(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	r := n.first(Provision, render.HAProxy)
	r.GateListen = "127.0.0.1:7001"
	rig.Write(t, r.ConfigPath, "# mine\n")
	n.refuses(t, r, "was not written by bootstrap")
	rig.Must(t, os.Remove(r.ConfigPath))
	n.mustRun(t, r)

	const extra = "\n# For the dashboards.\nidentity \"extra\" {\n  role = \"metrics\"\n}\n"
	rig.Edit(t, r.ConfigPath, `"try-reload-or-restart"`, `"reload"`)
	rig.Write(t, r.ConfigPath, rig.Read(t, r.ConfigPath)+extra)
	rig.Write(t, n.path("nomad.d/ports.hcl"), "ports { http = 5656 }")
	n.mustRun(t, n.later(Provision))
	rig.Contains(t, rig.Read(t, r.ConfigPath), `"reload"`, extra, r.GateListen, "127.0.0.1:5656")
}

func TestAnEarlierHeaderIsNoChange(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	r := n.first(Provision, render.HTTP)
	n.mustRun(t, r)
	rig.Edit(t, r.ConfigPath, configHeader, "# Written by healthcert bootstrap. Running it again updates node.\n\n")
	rig.Equal(t, n.mustRun(t, r).Changed, false)
}

func TestDownNeedsTheStateDirectoryIfTheConfigIsBroken(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(Provision, render.HTTP))
	r := n.later(Down)
	n.UnitConfig = "/elsewhere" // or the default state directory would be tried
	rig.Write(t, r.ConfigPath, "agent {")
	n.refuses(t, r, "give --state-dir")
	r.StateDir = n.path("state")
	n.mustRun(t, r)
	rig.Lacks(t, n.describe(t), "relay.env")
	rig.Contains(t, n.describe(t), "healthcert.hcl", "delegate/key.pem", "consul/cert.pem")
}

func TestAPurgeLeavesRevocationsAndTheOperatorsFiles(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(Provision, render.HTTP))
	rig.Edit(t, n.UnitConfig, n.path("state/consul"), n.path("elsewhere"))
	n.mustRun(t, n.later(Provision))
	kept := []string{n.path("state/denied"), n.path("state/.crl/a"), n.path("state/notes/a"), n.path("elsewhere/a")}
	for _, path := range kept {
		rig.Write(t, path, "")
	}
	rig.Write(t, n.path("state/.vault/secret-id"), "PRIVATE KEY")
	rig.Contains(t, fmt.Sprint(n.keys(t)), "/elsewhere/", "/state/consul/", "/.vault/", "/delegate/")
	n.mustRun(t, n.later(Purge))
	rig.Equal(t, len(n.keys(t)), 0)
	rig.Contains(t, n.describe(t), kept...)
}

func TestTheIssuerIsKeptUntilAFlagReplacesIt(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	r, own := n.first(Provision, render.HTTP), n.ca.Delegate(t, "web-1")
	block := fmt.Sprintf("issuer \"local\" {\n cert_file = %q\n key_file = %q\n}\n", own.CertFile, own.KeyFile)
	r.Issuer = IssuerFlags{ConfigFile: rig.Write(t, n.path("issuer.hcl"), block)}
	n.mustRun(t, r)
	rig.Edit(t, r.ConfigPath, `issuer "local" {`, "issuer \"local\" {\n  # my note")
	for _, same := range []Request{n.later(Provision), r} {
		rig.Equal(t, summarize(n.mustPlan(t, same).Changes), "")
	}
	n.mustRun(t, n.first(Provision))
	rig.Equal(t, n.config(t).Issuer.Local.CertFile, n.path("state/delegate/cert.pem"))

	// A delegate that is lost is never replaced by a node CA unasked.
	rig.Must(t, os.RemoveAll(n.path("state/delegate")))
	rig.Must(t, os.RemoveAll(n.path("state/consul")))
	n.refuses(t, n.later(Provision), "delegate/cert.pem")
}

func TestTheConfigFollowsAMovedStateDirectory(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	r := n.first(Provision, render.HTTP)
	r.Issuer = IssuerFlags{}
	n.mustRun(t, r)
	rig.Contains(t, n.output.String(), "a node CA (--node-ca)")
	r.StateDir = n.path("moved")
	n.refuses(t, r, "move that directory")

	rig.Must(t, os.Rename(n.path("state"), r.StateDir))
	rig.Lacks(t, summarize(n.mustPlan(t, r).Changes), "install")
	n.mustRun(t, r)
	rig.Lacks(t, rig.Read(t, r.ConfigPath), n.path("state"))
}

func TestTheCAKeyReplacesADelegateOnlyWithAReason(t *testing.T) {
	t.Parallel()
	for reason, change := range map[string]func(*testing.T, *testNode){
		"the node has a new name": func(t *testing.T, n *testNode) {
			rig.Edit(t, n.path("nomad.d/nomad.hcl"), "web-1", "web-2")
		},
		"the CA is new": func(t *testing.T, n *testNode) {
			n.ca = rig.NewCA(t)
			n.writeNomadConfig(t)
		},
		"it is revoked": func(t *testing.T, n *testNode) {
			installed, err := readSigner(n.path("state/delegate"))
			rig.Must(t, err)
			rig.Must(t, revocation.Deny(t.Context(), n.config(t).Gate.DenyFile, revocation.EntryOf(installed.Leaf())))
		},
		"it is not sealed": func(t *testing.T, n *testNode) {
			r := n.later(Provision)
			r.Issuer.Delegate = filepath.Dir(n.ca.UnsealedDelegate(t, "web-1").CertFile)
			n.mustRun(t, r)
		},
		"it ends before the CA": func(t *testing.T, n *testNode) {
			request := delegate.Request{Scope: delegate.NodeScope(rig.Name(t, "web-1", policy.Health)), TTL: time.Hour}
			short, err := delegate.New(n.ca.Pair, request, time.Now())
			rig.Must(t, err)
			r := n.later(Provision)
			r.Issuer.Delegate = filepath.Dir(rig.Save(t, short).CertFile)
			n.mustRun(t, r)
		},
	} {
		t.Run(reason, func(t *testing.T) {
			n := newTestNode(t)
			n.mustRun(t, n.first(Provision, render.HTTP))
			rig.Lacks(t, summarize(n.mustPlan(t, n.first(Provision)).Changes), "install")
			change(t, n)
			rig.Contains(t, summarize(n.mustPlan(t, n.first(Provision)).Changes), "install delegate")
		})
	}
}

func TestAGivenDelegateIsCheckedAndInstalledOnce(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	with := func(given rig.Cert) Request {
		r := n.first(Provision, render.HTTP)
		r.Issuer = IssuerFlags{Delegate: filepath.Dir(given.CertFile)}
		return r
	}
	n.refuses(t, with(n.ca), "holds no delegate")
	n.refuses(t, with(n.ca.Delegate(t, "web-2")), "cannot sign for this node")
	n.refuses(t, with(rig.NewCA(t).Delegate(t, "web-1")), "cannot sign for this node")

	first, second := n.ca.Delegate(t, "web-1"), n.ca.Delegate(t, "web-1")
	n.mustRun(t, with(first))
	rig.Must(t, os.Remove(first.KeyFile))
	rig.Equal(t, n.mustRun(t, with(first)).Changed, false)
	rig.Contains(t, summarize(n.mustPlan(t, with(second)).Changes), "install delegate")
}

func TestAPurgeWaitsForARenewerThatItCannotStop(t *testing.T) {
	s, f := Spec{Request: Request{Goal: Purge}}, Facts{}
	f.Renewer.State.LastActive = time.Now()
	rig.Must(t, s.checkKeysStayGone(f)) // with its delegate gone, it cannot sign
	f.Issuer.Remote.Source = &hclfile.Source{Type: "issuer", Labels: []string{"vault"}}
	rig.Fails(t, s.checkKeysStayGone(f), "still running")
	s.ManagesUnits = true
	rig.Fails(t, s.checkKeysStayGone(f), "still running") // under another supervisor
	f.Have.Units = map[Unit]UnitState{RenewerUnit: {Active: true}}
	rig.Must(t, s.checkKeysStayGone(f))
}

func TestAPurgeLeavesDirectoriesThatOnlyLookLikeOurs(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	for _, name := range []string{"db/.lock", "db/data", "consul/.lock", "delegate/notes"} {
		rig.Write(t, n.path("other/"+name), "the operator's")
	}
	before, mistaken := rig.Snapshot(t, n.path("other")), n.later(Purge)
	mistaken.StateDir = n.path("other")
	rig.Equal(t, n.mustRun(t, mistaken).Changed, false)
	rig.Equal(t, rig.Snapshot(t, n.path("other")), before)

	n.mustRun(t, n.first(Provision, render.HTTP))
	lock := rig.Write(t, n.path("state/db/.lock"), "the operator's")
	n.mustRun(t, n.later(Purge))
	rig.Equal(t, rig.Read(t, lock), "the operator's")
	rig.Equal(t, isMissing(n.path("state/consul")) && isMissing(n.path("state/delegate")), true)
}

func TestASwitchOfSignerThatIsCutShortIsFinishedByAPlainRun(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	toDelegate, toNodeCA := n.first(Provision, render.HTTP), n.later(Provision)
	toNodeCA.Issuer.NodeCA = true
	n.mustRun(t, toDelegate)
	for _, r := range []Request{toNodeCA, toDelegate} {
		signs := func(c Change) bool { return c.Action == InstallSigner }
		n.cutShort(t, r, slices.IndexFunc(n.mustPlan(t, r).Changes, signs)+1)
		n.mustRun(t, n.later(Provision))
		rig.Equal(t, n.mustPlan(t, n.later(Inspect)).Spec.hadNodeCA(), r.Issuer.NodeCA)
	}
}

func TestRemovingACheckerAgainErasesItsKey(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(Provision, render.HTTP, render.JWKS))
	down := n.later(Down, render.JWKS)
	writes := func(c Change) bool { return c.Action == Write }
	n.cutShort(t, down, slices.IndexFunc(n.mustPlan(t, down).Changes, writes)+1)
	rig.Equal(t, isMissing(n.path("state/jwks")), false)
	n.mustRun(t, down)
	rig.Equal(t, isMissing(n.path("state/jwks")), true)
	rig.Equal(t, isMissing(n.path("state/consul")), false)
}

func TestAFlagWithNoCheckerGoesToTheFirstThatCanUseIt(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.mustRun(t, n.first(Provision, render.Consul, render.HTTP, render.JWKS))
	r := n.later(Provision)
	r.RelayListen = "127.0.0.1:4700"
	n.mustRun(t, r)
	rig.Contains(t, rig.Read(t, n.path("etc/relay.env")), r.RelayListen)
	rig.Lacks(t, rig.Read(t, n.path("etc/jwks.env")), r.RelayListen)
}

func TestAPurgeRemovesAnIdentityDirectoryThatACrashLeftEmpty(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	n.cutShort(t, n.first(Provision, render.HTTP), 2)
	rig.Must(t, os.Mkdir(n.path("state/consul"), 0o700))
	n.mustRun(t, n.first(Purge))
	rig.Equal(t, isMissing(n.path("state")), true)
}
