package bootstrap

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/denylist/denywriter"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheIssuerBlockIsKeptUntilAFlagReplacesIt(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	o := n.firstRun()
	o.CAKey = ""
	_, err := plan(o)
	rig.Fails(t, err, "say what signs the identity")

	own := n.ca.Delegate(t, "web-1")
	o.IssuerConfig = rig.Write(t, n.path("issuer.hcl"), "issuer \"local\" {\n cert_file = \""+own.CertFile+"\"\n key_file = \""+own.KeyFile+"\"\n}\n")
	mustRun(t, o)
	rig.Edit(t, o.ConfigPath, `issuer "local" {`, "issuer \"local\" {\n  # my note")
	for _, same := range []Options{n.laterRun(), o} {
		rig.Contains(t, string(mustPlan(t, same).configFile.Data), own.CertFile, "# my note")
	}

	p := mustPlan(t, n.firstRun())
	rig.Equal(t, p.config.Issuer.Local.CertFile, n.path("state/delegate/cert.pem"))
	rig.Lacks(t, string(p.configFile.Data), own.CertFile)
}

func TestTheConfigFollowsAMovedStateDirectory(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	mustRun(t, n.firstRun())
	o := n.laterRun()
	o.StateDir = n.path("moved")
	_, err := plan(o)
	rig.Fails(t, err, "move that directory")

	rig.Must(t, os.Rename(n.path("state"), o.StateDir))
	p := mustPlan(t, o)
	rig.Equal(t, p.config.Issuer.Local.CertFile, n.path("moved/delegate/cert.pem"))
	rig.Equal(t, p.config.Identities[0].Dir, n.path("moved/consul"))
	rig.Equal(t, p.newDelegate, nil)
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
			installed, err := readDelegate(n.path("state/delegate"))
			rig.Must(t, err)
			rig.Must(t, denywriter.Add(t.Context(), n.config(t).Gate.DenyFile, denylist.EntryOf(installed.Leaf())))
		},
		"it ends before the CA": func(t *testing.T, n *testNode) {
			short, err := delegate.New(n.ca.Pair, delegate.Request{Scope: delegate.NodeScope(rig.Name(t, "web-1", policy.Health)), TTL: time.Hour}, time.Now())
			rig.Must(t, err)
			o := n.laterRun()
			o.Delegate = filepath.Dir(rig.Save(t, short).CertFile)
			mustRun(t, o)
		},
	} {
		t.Run(reason, func(t *testing.T) {
			n := newTestNode(t)
			mustRun(t, n.firstRun())
			rig.Equal(t, mustPlan(t, n.firstRun()).newDelegate, nil)
			change(t, &n)
			if mustPlan(t, n.firstRun()).newDelegate == nil {
				t.Error("the delegate was kept")
			}
		})
	}
}

func TestAGivenDelegateIsCheckedAndInstalledOnce(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	with := func(given rig.Cert) Options {
		o := n.firstRun()
		o.CAKey, o.Delegate = "", filepath.Dir(given.CertFile)
		return o
	}
	_, err := plan(with(n.ca))
	rig.Fails(t, err, "holds no delegate")
	_, err = plan(with(n.ca.Delegate(t, "web-2")))
	rig.Fails(t, err, "cannot sign for this node")
	_, err = plan(with(rig.NewCA(t).Delegate(t, "web-1")))
	rig.Fails(t, err, "cannot sign for this node")

	first, second := n.ca.Delegate(t, "web-1"), n.ca.Delegate(t, "web-1")
	mustRun(t, with(first))
	rig.Equal(t, mustPlan(t, with(first)).newDelegate, nil)
	rig.Equal(t, mustPlan(t, with(second)).newDelegate.Leaf().Equal(second.Leaf()), true)
}
