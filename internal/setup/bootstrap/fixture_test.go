package bootstrap

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/test/rig"
)

// A testNode is the files of a Nomad client named web-1, in a temporary directory. No process runs.
type testNode struct {
	dir string
	ca  rig.Cert
}

func newTestNode(t *testing.T) testNode {
	t.Helper()
	n := testNode{dir: t.TempDir(), ca: rig.NewCA(t)}
	n.writeNomadConfig(t)
	rig.Must(t, os.Mkdir(n.path("consul.d"), 0o755))
	return n
}

func (n testNode) writeNomadConfig(t *testing.T) {
	t.Helper()
	agent := n.ca.Agent(t, "client.global.nomad")
	rig.Write(t, n.path("nomad.d/nomad.hcl"), fmt.Sprintf(`
name      = "web-1"
bind_addr = "127.0.0.1"
client { enabled = true }
tls {
  http                = true
  verify_https_client = true
  ca_file             = %q
  cert_file           = %q
  key_file            = %q
}`, n.ca.CertFile, agent.CertFile, agent.KeyFile))
}

func (n testNode) path(name string) string { return filepath.Join(n.dir, name) }

func (n testNode) dropIn() string   { return n.path("nomad.d/zz-healthcert.hcl") }
func (n testNode) services() string { return n.path("consul.d/healthcert-web-1.json") }

// firstRun returns the options that a node needs when it is new.
func (n testNode) firstRun() Options {
	o := n.laterRun()
	o.CAKey, o.StateDir = n.ca.KeyFile, n.path("state")
	o.NomadConfig, o.ConsulConfigDir = []string{n.path("nomad.d")}, n.path("consul.d")
	return o
}

// laterRun returns options that leave every choice to the previous run.
func (n testNode) laterRun() Options {
	return Options{ConfigPath: n.path("etc/healthcert.hcl"), Probe: "/usr/bin/healthprobe"}
}

func (n testNode) config(t *testing.T) *config.Config {
	t.Helper()
	c, err := config.Load(n.laterRun().ConfigPath)
	rig.Must(t, err)
	return c
}

func (n testNode) record(t *testing.T) record.Record {
	t.Helper()
	r, err := record.Read(n.path("state"))
	rig.Must(t, err)
	return r
}

func plan(o Options) (*Plan, error) { return NewPlan(o, slog.New(slog.DiscardHandler)) }

func mustPlan(t *testing.T, o Options) *Plan {
	t.Helper()
	p, err := plan(o)
	rig.Must(t, err)
	return p
}

// mustRun plans and applies, and also returns what was printed.
func mustRun(t *testing.T, o Options) (Result, string) {
	t.Helper()
	var out strings.Builder
	result, err := mustPlan(t, o).Apply(t.Context(), &out)
	rig.Must(t, err)
	return result, out.String()
}

func equalLists(t *testing.T, got []string, want ...string) {
	t.Helper()
	rig.Equal(t, strings.Join(got, "\n"), strings.Join(want, "\n"))
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
