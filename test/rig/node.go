package rig

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// A Node is healthcert's files and gate beside one Nomad agent.
type Node struct {
	Nomad *Nomad
	// Host is where its commands run.
	Host Host
	// Dir holds Config and StateDir.
	Dir, Config, StateDir string
	// Identity is the directory of the identity that bootstrap makes.
	Identity    string
	GateAddress string
	// Gate is nil until StartGate.
	Gate *Process
}

// NewNode chooses the paths and the gate's port. It writes nothing.
func NewNode(t testing.TB, nomad *Nomad) *Node {
	t.Helper()
	var host Host
	if nomad != nil {
		host = nomad.Host
	}
	dir := Dir(t)
	return &Node{
		Nomad: nomad, Host: host, Dir: dir, Config: filepath.Join(dir, "healthcert.hcl"), StateDir: filepath.Join(dir, "state"),
		Identity: filepath.Join(dir, "state", "consul"), GateAddress: Loopback(host.port(t, 4649)),
	}
}

// StartNode starts an agent, bootstraps it with the CA's key and starts its gate.
func StartNode(t testing.TB, o NomadOptions) *Node {
	t.Helper()
	n := NewNode(t, StartNomad(t, o))
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).Must(t)
	n.StartGate(t)
	return n
}

// Program returns a command for one of our programs on this node's host.
func (n *Node) Program(t testing.TB, name string, args ...string) Cmd {
	t.Helper()
	return n.Host.Inside(t, Program(t, name, args...))
}

// Healthcert returns a healthcert command with this node's config.
func (n *Node) Healthcert(t testing.TB, args ...string) Cmd {
	t.Helper()
	return n.Program(t, "healthcert", slices.Concat([]string{"--config", n.Config}, args)...)
}

// Bootstrap returns the bootstrap command with this node's paths, unless args has others. The caller names the issuer.
func (n *Node) Bootstrap(t testing.TB, args ...string) Cmd {
	t.Helper()
	consulDir := filepath.Join(filepath.Dir(n.Nomad.ConfigDir), "consul.d")
	if n.Nomad.Consul != nil {
		consulDir = n.Nomad.Consul.ConfigDir
	}
	Must(t, os.MkdirAll(consulDir, 0o755))
	line := []string{"bootstrap", "--nomad-config", n.Nomad.ConfigDir}
	for _, flag := range [][]string{{"--state-dir", n.StateDir}, {"--consul-config-dir", consulDir}, {"--gate-listen", n.GateAddress}} {
		if !slices.Contains(args, flag[0]) {
			line = append(line, flag...)
		}
	}
	return n.Healthcert(t, append(line, args...)...)
}

// StartGate starts the gate, for the first time or again.
func (n *Node) StartGate(t testing.TB) {
	t.Helper()
	n.Gate = n.Program(t, "healthgate", "--config", n.Config).Start(t)
	n.Gate.Await(t, "the gate serves", n.Gate.Logged("msg=serving"))
}

// PrintedCommand returns the command line that bootstrap's output gives for starting
// "heartbeat" or "relay".
func PrintedCommand(t testing.TB, output, program string) string {
	t.Helper()
	_, rest, found := strings.Cut(output, "Start the "+program+": ")
	if !found {
		t.Fatalf("no step starts the %s:\n%s", program, output)
	}
	line, _, _ := strings.Cut(rest, "\n")
	return line
}

// StartPrinted starts the PrintedCommand, with more flags.
func StartPrinted(t testing.TB, output, program string, flags ...string) *Process {
	t.Helper()
	script := "exec " + PrintedCommand(t, output, program) + ` "$@"`
	return Command(slices.Concat([]string{"sh", "-c", script, "sh"}, flags)...).Start(t)
}

// Probe returns the healthprobe command that checks this node's gate with its identity.
func (n *Node) Probe(t testing.TB, flags ...string) Cmd {
	t.Helper()
	return n.Program(t, "healthprobe", slices.Concat([]string{"check", "--identity", n.Identity}, flags, []string{"gate://" + n.GateAddress})...)
}

// SetIdentity adds lines to the block of the identity that bootstrap made.
func (n *Node) SetIdentity(t testing.TB, lines string) {
	t.Helper()
	const header = "identity \"consul\" {\n"
	Edit(t, n.Config, header, header+lines+"\n")
}

// ReloadNothing gives the node's identity an on_renew that does nothing. A test that sets up
// the checker haproxy and then renews needs it, or the hook would call this machine's systemctl.
func (n *Node) ReloadNothing(t testing.TB) {
	t.Helper()
	Write(t, n.Config, regexp.MustCompile(`(?m)^ *on_renew *=.*\n`).ReplaceAllString(Read(t, n.Config), ""))
	header := fmt.Sprintf("identity %q {\n", filepath.Base(n.Identity))
	Edit(t, n.Config, header, header+"  on_renew = [\"true\"]\n")
}

// LoadIdentity reads the pair in an identity directory.
func LoadIdentity(t testing.TB, dir string) Cert {
	t.Helper()
	combined := filepath.Join(dir, "combined.pem")
	return Load(t, combined, combined)
}
