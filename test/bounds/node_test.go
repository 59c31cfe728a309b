// Package bounds_test runs the programs on strange files, flags and callers: nothing may be
// lost without a word, and no one slow thing may stop the rest.
package bounds_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/test/rig"
)

// promptly is generous for a busy machine, and far below the time that each fault used to take.
const promptly = 15 * time.Second

// A node has a config written by hand, an identity and no agent. So its gate answers 502 to whomever it admits.
type node struct {
	*rig.Node
	t                     testing.TB
	ca, agent             rig.Cert
	agentAddress, metrics string
}

func newNode(t *testing.T) *node {
	t.Parallel()
	return issuedNode(t)
}

func issuedNode(t testing.TB) *node {
	ca := rig.NewCA(t)
	n := &node{Node: rig.NewNode(t, nil), t: t, ca: ca, agent: ca.Agent(t, "server.global.nomad"), agentAddress: rig.Addr(t), metrics: rig.Addr(t)}
	delegate := ca.Delegate(t, "node-1")
	rig.Write(t, n.path("ca.pem"), rig.Read(t, ca.CertFile))
	rig.Write(t, n.Config, fmt.Sprintf(`node = "node-1"
state_dir = "state"
agent {
  address   = %q
  ca_file   = "ca.pem"
  cert_file = %q
  key_file  = %q
}
issuer "local" {
  cert_file = %q
  key_file  = %q
}
identity "consul" {
}
gate {
  listen         = %q
  metrics_listen = %q
  allow "metrics" { nodes = ["prometheus"] }
}
`, n.agentAddress, n.agent.CertFile, n.agent.KeyFile, delegate.CertFile, delegate.KeyFile, n.GateAddress, n.metrics))
	n.run("issue").Must(t)
	return n
}

func (n *node) path(name string) string { return filepath.Join(n.Dir, name) }

func (n *node) run(args ...string) rig.Cmd { return n.Healthcert(n.t, args...) }

func (n *node) serial() string {
	return string(revocation.SerialOf(rig.LoadIdentity(n.t, n.Identity).Leaf()))
}

func (n *node) client(cert rig.Cert) rig.Client {
	return rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.ca.Pool(), cert)}
}

// admits returns a check of whether the gate lets a certificate in.
func (n *node) admits(cert rig.Cert, want bool) func() error {
	return func() error {
		if _, err := n.client(cert).Do("GET", "/v1/agent/health", ""); (err == nil) != want {
			return fmt.Errorf("admitted: %t, %w", err == nil, err)
		}
		return nil
	}
}

// makePipe puts a named pipe in a file's place.
func makePipe(t *testing.T, path string) string {
	rig.Must(t, syscall.Mkfifo(path+"~", 0o644))
	rig.Must(t, os.Rename(path+"~", path))
	return path
}

// ends waits for a process, which must end promptly and with the code.
func ends(t *testing.T, p *rig.Process, code int, parts ...string) {
	t.Helper()
	rig.Within(t, promptly, "it ends", func() error {
		if !p.Exited() {
			return os.ErrDeadlineExceeded
		}
		return nil
	})
	rig.Equal(t, p.Wait(t), code)
	rig.Contains(t, p.Log(), parts...)
}

func stops(t *testing.T, p *rig.Process) {
	t.Helper()
	p.Signal(t, syscall.SIGTERM)
	ends(t, p, 0)
}

// inBash runs a script in which "$@" is the command.
func inBash(script string, c rig.Cmd) rig.Cmd {
	return rig.Command(slices.Concat([]string{"bash", "-c", script, "bash"}, c.Args)...)
}

// newSetUp returns a node that bootstrap has yet to set up, beside Nomad's config.
func newSetUp(t *testing.T) (n *rig.Node, bootstrap func(flags ...string) rig.Cmd) {
	t.Parallel()
	n = rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: rig.NewCA(t)}))
	return n, func(flags ...string) rig.Cmd {
		return n.Bootstrap(t, append(flags, "--ca-key", n.Nomad.CA.KeyFile)...)
	}
}

// filesWith returns the regular files under dir that hold text.
func filesWith(t *testing.T, dir, text string) (paths []string) {
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry os.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() && strings.Contains(rig.Read(t, path), text) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}
