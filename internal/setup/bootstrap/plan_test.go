package bootstrap

import (
	"errors"
	"os"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/test/rig"
)

func TestNodeName(t *testing.T) {
	region, err := nomad.ParseRegion("global")
	rig.Must(t, err)
	for name, c := range map[string]struct{ flag, nomadNow, nomadBefore, inConfig, want string }{
		"a new node takes Nomad's name":        {nomadNow: "Web-1", want: "web-1"},
		"the flag wins":                        {flag: "given", nomadNow: "web-1", nomadBefore: "web-1", inConfig: "chosen", want: "given"},
		"a name from Nomad follows a rename":   {nomadNow: "web-2", nomadBefore: "web-1", inConfig: "web-1", want: "web-2"},
		"a chosen name outlasts a rename":      {nomadNow: "web-2", nomadBefore: "web-1", inConfig: "chosen", want: "chosen"},
		"an unusable new name is not followed": {nomadNow: "web 2!", nomadBefore: "web-1", inConfig: "web-1", want: "web-1"},
		"an unusable name on a new node":       {nomadNow: "web 2!"},
		"an unusable flag":                     {flag: "web 2!", nomadNow: "web-1", inConfig: "web-1"},
	} {
		t.Run(name, func(t *testing.T) {
			var existing *config.Config
			if c.inConfig != "" {
				existing = &config.Config{}
				existing.Node = c.inConfig
			}
			got, err := nodeName(c.flag, nomadconf.Agent{Name: c.nomadNow, Region: region}, existing, record.Record{NomadName: c.nomadBefore})
			if c.want == "" {
				rig.Fails(t, err, "with --node")
				rig.Equal(t, errors.As(err, &UsageError{}), true)
				return
			}
			rig.Must(t, err)
			rig.Equal(t, got.Node(), c.want)
		})
	}
}

func TestAFlagWinsOverThePreviousRunAndThatOverTheDefault(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	o := n.firstRun()
	rig.Equal(t, mustPlan(t, o).Checker, checker.ConsulScript)
	o.Checker, o.RelayListen, o.ConsulTokenFile = checker.ConsulHTTP, "127.0.0.1:7001", rig.Write(t, n.path("token"), "secret")
	mustRun(t, o)

	later := n.laterRun()
	p := mustPlan(t, later)
	equalLists(t, p.NomadConfig, o.NomadConfig...)
	equalLists(t, []string{string(p.Checker), p.RelayListen, p.ConsulTokenFile, p.ConsulConfigDir, p.StateDir},
		"consul-http", o.RelayListen, o.ConsulTokenFile, o.ConsulConfigDir, o.StateDir)

	later.RelayListen = "127.0.0.1:7002"
	p = mustPlan(t, later)
	rig.Equal(t, p.RelayListen, later.RelayListen)
	rig.Equal(t, p.Checker, checker.ConsulHTTP)

	later.Checker = "nagios"
	_, err := plan(later)
	rig.Fails(t, err, `unknown checker "nagios"`, "consul-script, consul-ttl")
}

func TestAnOperatorsFileIsNeverReplaced(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	for path, want := range map[string]string{
		n.firstRun().ConfigPath: "was not written by bootstrap",
		n.dropIn():              "is not from this node's bootstrap",
		n.services():            "is not from this node's bootstrap",
	} {
		rig.Write(t, path, "# mine\n")
		_, err := plan(n.firstRun())
		rig.Fails(t, err, path, want)
		rig.Must(t, os.Remove(path))
		mustPlan(t, n.firstRun())
	}
}

func TestBootstrapRecognisesItsOwnFiles(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	mustRun(t, n.firstRun())
	services := rig.Read(t, n.services())

	// The record lists the file, so it is replaced although it was edited.
	rig.Write(t, n.services(), "{}")
	mustRun(t, n.firstRun())
	rig.Equal(t, rig.Read(t, n.services()), services)

	// Without the record, the drop-in is known by its marker, and the JSON file only by its content.
	rig.Must(t, os.Remove(record.Path(n.path("state"))))
	rig.Write(t, n.dropIn(), marker+" long ago\n")
	mustPlan(t, n.firstRun())
	rig.Write(t, n.services(), "{}")
	_, err := plan(n.firstRun())
	rig.Fails(t, err, n.services())
}

func TestTheOperatorsConfigEditsSurvive(t *testing.T) {
	t.Parallel()
	n := newTestNode(t)
	o := n.firstRun()
	o.GateListen = "127.0.0.1:7001"
	mustRun(t, o)
	const hook, extra = `on_renew = ["true"]`, "\n# For the dashboards.\nidentity \"extra\" {\n  role = \"metrics\"\n}\n"
	rig.Edit(t, o.ConfigPath, `identity "consul" {`, "identity \"consul\" {\n"+hook+"\n")
	rig.Write(t, o.ConfigPath, rig.Read(t, o.ConfigPath)+extra)
	rig.Write(t, n.path("nomad.d/ports.hcl"), "ports { http = 5656 }")

	mustRun(t, n.laterRun())
	rig.Contains(t, rig.Read(t, o.ConfigPath), hook, extra, o.GateListen)
	rig.Equal(t, n.config(t).Agent.Address.String(), "127.0.0.1:5656")

	o.GateListen = "127.0.0.1:7002"
	rig.Equal(t, mustPlan(t, o).config.Gate.Listen.Addr, o.GateListen)
}
