package up_test

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// A node is an agent, and the paths for healthcert beside it.
type node struct {
	*rig.Node
	consul    *rig.Consul
	tokenFile string
}

// startAgent starts an agent with ACLs, on a Consul that drops a service from DNS if it only warns.
func startAgent(t *testing.T, o rig.ConsulOptions, alsoClient bool) *rig.Nomad {
	t.Helper()
	o.OnlyPassing = true
	consul := rig.StartConsul(t, o)
	agent := rig.StartNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), AlsoClient: alsoClient, ACL: true})
	rig.Eventually(t, "Nomad registers itself", inDNS(agent))
	return agent
}

// newNode returns a node that is not set up, with a token of the least policy.
func newNode(t *testing.T, agent *rig.Nomad) *node {
	t.Helper()
	n := &node{Node: rig.NewNode(t, agent), consul: agent.Consul}
	if n.consul != nil && n.consul.ACL {
		policy := n.Healthcert(t, "config", "consul-policy", "--nomad-config", agent.ConfigDir).Must(t)
		n.tokenFile = rig.Write(t, filepath.Join(rig.Dir(t), "token"), n.consul.Token(t, policy))
	}
	return n
}

// inDNS returns a check that DNS has each of the agent's services.
func inDNS(a *rig.Nomad) func() error {
	server := a.Consul.Resolves("nomad", a.HTTP, a.RPC, a.Serf)
	if a.AlsoClient {
		return rig.All(server, a.Consul.Resolves("nomad-client", a.HTTP))
	}
	return server
}

// paths returns the flags that name the node's files and its gate's port.
func (n *node) paths() []string {
	flags := []string{"--nomad-config", n.Nomad.ConfigDir, "--state-dir", n.StateDir, "--gate-listen", n.GateAddress}
	if n.consul != nil {
		flags = append(flags, "--consul-config-dir", n.consul.ConfigDir)
	}
	return flags
}

// firstFlags returns all the flags that the node's first "up" needs.
func (n *node) firstFlags() []string {
	flags := append(n.paths(), "--ca-key", n.Nomad.CA.KeyFile)
	if n.tokenFile != "" {
		flags = append(flags, "--consul-token-file", n.tokenFile)
	}
	return flags
}

// up returns the command "up --no-start".
func (n *node) up(t *testing.T, flags ...string) rig.Cmd {
	t.Helper()
	return n.Healthcert(t, append([]string{"up", "--no-start"}, flags...)...)
}

// startPrinted starts the programs that "up --no-start" printed: the gate, the renewer, and any daemon.
func startPrinted(t *testing.T, output string) (programs []*rig.Process) {
	t.Helper()
	_, rest, _ := strings.Cut(output, "Keep these running:\n")
	for line := range strings.Lines(rest) {
		if !strings.HasPrefix(line, "  ") {
			break
		}
		programs = append(programs, rig.Command("sh", "-c", "exec "+line).With(pathWith(t)).Start(t))
	}
	return programs
}

// pathWith returns a PATH with our programs and the given directories first.
func pathWith(t *testing.T, dirs ...string) string {
	t.Helper()
	return "PATH=" + strings.Join(append(dirs, filepath.Dir(rig.Binary(t, "healthcert")), "/usr/bin", "/bin"), ":")
}

// agentFiles describes Nomad's and Consul's config.
func (n *node) agentFiles(t *testing.T) string {
	t.Helper()
	return rig.Snapshot(t, n.Nomad.ConfigDir, n.consul.ConfigDir)
}

// detached checks that Consul has no check and no service of the heartbeat's.
func (n *node) detached() error {
	return rig.All(n.consul.Passing(0), n.consul.Resolves("healthcert"))()
}

// attached checks that the checker consul has its checks, which all pass: two on
// each of the agent's services, and its own.
func (n *node) attached() error {
	services := 3
	if n.Nomad.AlsoClient {
		services++
	}
	return n.consul.Passing(2*services + 1)()
}

// A report is what "up --json" prints.
type report struct {
	OK, Changed bool
	Checker     string
	Checkers    []string
	Problems    []struct{ What, Fix string }
}

func runJSON(t *testing.T, c rig.Cmd, code int) (r report) {
	t.Helper()
	c.Args = append(slices.Clone(c.Args), "--json")
	rig.Must(t, json.Unmarshal([]byte(c.Exits(t, code).Stdout), &r))
	rig.Equal(t, r.OK, code == 0)
	rig.Equal(t, len(r.Problems) == 0, code == 0)
	return r
}
