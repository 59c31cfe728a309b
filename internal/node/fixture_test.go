package node

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

// A testNode is the files of a Nomad server named web-1, and a systemd that only keeps track. No process runs.
type testNode struct {
	Host
	dir    string
	ca     rig.Cert
	output rig.Buffer
	units  map[Unit]UnitState
	// gateAddresses are closed ports. Set-up tries a new delegate on the gate, and must not reach this machine's.
	gateAddresses []string
	// commands are the calls that were meant to change something, and failures their errors by verb.
	commands []string
	failures map[string]error
}

func newTestNode(t *testing.T) *testNode {
	t.Helper()
	n := &testNode{dir: t.TempDir(), ca: rig.NewCA(t), units: map[Unit]UnitState{}}
	n.gateAddresses = []string{rig.Addr(t), rig.Addr(t)}
	n.Host = Host{
		Systemd:    Systemd{Installed: true, Running: true, Run: n.systemctl},
		UnitConfig: n.path("etc/healthcert.hcl"), Out: &n.output, Log: slog.New(slog.NewTextHandler(&n.output, nil)),
	}
	rig.Must(t, os.Mkdir(n.path("etc"), 0o755))
	n.writeNomadConfig(t)
	return n
}

func (n *testNode) writeNomadConfig(t *testing.T) {
	t.Helper()
	agent := n.ca.Agent(t, "server.global.nomad")
	rig.Write(t, n.path("nomad.d/nomad.hcl"), fmt.Sprintf(`
name      = "web-1"
bind_addr = "127.0.0.1"
ports { http = %d }
server { enabled = true }
consul { address = %q }
tls {
  http                = true
  verify_https_client = true
  ca_file             = %q
  cert_file           = %q
  key_file            = %q
}`, rig.Port(t), rig.Addr(t), n.ca.CertFile, agent.CertFile, agent.KeyFile))
}

func (n *testNode) systemctl(_ context.Context, _ string, args ...string) (string, error) {
	verb, unit := args[0], Unit(args[len(args)-1])
	state, now := n.units[unit], slices.Contains(args, "--now")
	switch verb {
	case "show":
		return "", nil
	case "is-enabled", "is-active":
		if verb == "is-enabled" && state.Enabled || verb == "is-active" && state.Active {
			return "", nil
		}
		return "", errors.New("no")
	case "enable", "disable":
		state.Enabled = verb == "enable"
		state.Active = now && state.Enabled || !now && state.Active
	case "start", "stop":
		state.Active = verb == "start"
	}
	n.commands = append(n.commands, strings.ReplaceAll(strings.Join(args, " "), ".service", ""))
	if err := n.failures[verb]; err != nil {
		return "", err
	}
	n.units[unit] = state
	if state == (UnitState{}) {
		delete(n.units, unit)
	}
	return "", nil
}

func (n *testNode) path(name string) string { return filepath.Join(n.dir, name) }

// first returns a request with the flags that the node needs when it is new.
func (n *testNode) first(goal Goal, kinds ...render.Kind) Request {
	r := n.later(goal, kinds...)
	r.Issuer.CAKey, r.StateDir, r.NomadConfig = n.ca.KeyFile, n.path("state"), []string{n.path("nomad.d")}
	r.GateListen = n.gateAddresses[0]
	return r
}

// later returns a request that leaves every other choice to what is stored.
func (n *testNode) later(goal Goal, kinds ...render.Kind) Request {
	return Request{Goal: goal, ConfigPath: n.UnitConfig, Kinds: kinds}
}

func (n *testNode) mustPlan(t *testing.T, r Request) Plan {
	t.Helper()
	p, err := n.Plan(t.Context(), r)
	rig.Must(t, errors.Join(err, p.Facts.Issuer.Err))
	return p
}

func (n *testNode) mustRun(t *testing.T, r Request) Outcome {
	t.Helper()
	outcome, err := n.Run(t.Context(), r)
	rig.Must(t, err)
	return outcome
}

// refuses shows that a request fails, and changes nothing.
func (n *testNode) refuses(t *testing.T, r Request, parts ...string) {
	t.Helper()
	before := n.describe(t)
	_, err := n.Run(t.Context(), r)
	rig.Fails(t, err, parts...)
	rig.Equal(t, n.describe(t), before)
}

// cutShort makes only the first few changes of a request, as a run that is killed does, and returns how to undo them.
func (n *testNode) cutShort(t *testing.T, r Request, count int) (a *applier, undo []Change) {
	t.Helper()
	a = &applier{Host: n.Host, plan: n.mustPlan(t, r)}
	undo, err := a.Apply(t.Context(), a.plan.Changes[:min(count, len(a.plan.Changes))])
	rig.Must(t, err)
	return a, undo
}

// describe returns every file with its mode, time and content, and the units.
func (n *testNode) describe(t *testing.T) string { return rig.Snapshot(t, n.dir) + fmt.Sprint(n.units) }

// keys returns the files that hold a private key.
func (n *testNode) keys(t *testing.T) (paths []string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(n.dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(rig.Read(t, path), "PRIVATE KEY") {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

func (n *testNode) config(t *testing.T) *config.Config {
	t.Helper()
	c, err := config.Load(n.UnitConfig)
	rig.Must(t, err)
	return c
}

// summarize returns changes as words such as "write relay.env", with commas between.
func summarize(changes []Change) string {
	var words []string
	for _, c := range changes {
		target := strings.TrimSuffix(strings.TrimPrefix(filepath.Base(c.Target), "healthprobe-"), ".service")
		switch {
		case c.Action != SaveRecord:
			words = append(words, string(c.Action)+" "+target)
		case c.Text == nil:
			words = append(words, "no record")
		default:
			words = append(words, "record")
		}
	}
	return strings.Join(words, ", ")
}

// TestMain gives hooks a systemctl that does nothing, and hides any consul program of this machine's.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "path")
	if err == nil {
		err = errors.Join(os.WriteFile(dir+"/systemctl", []byte("#!/bin/sh\n"), 0o755), os.Setenv("PATH", dir))
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	code := m.Run()
	_ = os.RemoveAll(dir)
	os.Exit(code)
}
