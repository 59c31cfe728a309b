package node

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

// A Goal is what a command is for.
type Goal int

// The goals.
const (
	// Inspect changes nothing. It is the goal of verify, status and config.
	Inspect Goal = iota
	// Provision writes the files, and needs nothing to be running. It is the goal of bootstrap.
	Provision
	// FirstBoot is Provision that also enables the units.
	FirstBoot
	// Up writes the files and starts the units, beside a running agent.
	Up
	// Down stops the checkers, and removes their files.
	Down
	// Purge is Down that also removes the config and every key.
	Purge
)

// SetsUp reports whether the goal is to write the node's files.
func (g Goal) SetsUp() bool { return g == Provision || g == FirstBoot || g == Up }

func (g Goal) takesDown() bool { return g == Down || g == Purge }

// A Request is one command with its flags. An empty field keeps the node's earlier choice, or else takes its default.
type Request struct {
	Goal       Goal
	ConfigPath string
	DryRun     bool
	// NoStart leaves the programs to another supervisor than the packaged units.
	NoStart bool
	// Stage allows for a Nomad that has verify_https_client off.
	Stage bool
	// Wait limits how long Up waits for the programs to work. Zero means DefaultWait.
	Wait time.Duration
	// CommandLine is how the command was started. A remedy may repeat it.
	CommandLine []string
	// Variables are filled in by Host.Run.
	Variables IssuerVariables

	Node, StateDir string
	NomadConfig    []string
	// AgentCA and Region take the place of Nomad's config on a host that has no agent.
	AgentCA, Region string

	Issuer IssuerFlags
	// IdentityCA is a file of CAs that may sign identities besides the agent CA.
	IdentityCA string
	CRLs       []config.CRLSource
	// CRLSigner is a file of more CAs whose CRLs the node obeys.
	CRLSigner  string
	Allow      Allow
	GateListen string

	// Kinds are the checkers to add, or under Down those to remove. Group, Gates and RelayListen apply to them.
	Kinds       []render.Kind
	Group       string
	Gates       []string
	RelayListen string

	ConsulTokenFile string
	// ForgetsConsulToken drops the token file that was given earlier.
	ForgetsConsulToken bool
	// ConsulConfigDir is only a sign that the node has Consul. Nothing is written there.
	ConsulConfigDir string
}

// IssuerFlags say what signs the identities. At most one of CAKey, Delegate, ConfigFile and NodeCA is set.
type IssuerFlags struct {
	CAKey, CAKeyPasswordFile string
	Delegate                 string
	ConfigFile               string
	NodeCA                   bool
}

func (f IssuerFlags) namesOne() bool {
	return f.CAKey != "" || f.Delegate != "" || f.ConfigFile != "" || f.NodeCA
}

// Allow holds the other nodes whose identities the gate admits, for each role. A role that it lacks is left alone.
type Allow map[policy.Role][]string

// ParseAllow reads the values of --allow. Each is ROLE=NODE, or ROLE= for no node.
func ParseAllow(values []string) (Allow, error) {
	allow := Allow{}
	for _, value := range values {
		roleName, node, found := strings.Cut(value, "=")
		if !found {
			return nil, fmt.Errorf("%q is not ROLE=NODE, as in health=lb-1", value)
		}
		role, err := policy.ParseRole(roleName)
		if err != nil {
			return nil, err
		}
		nodes := allow[role]
		if node != "" {
			name, err := policy.NewName(node, "global", role) // the config checks it again with the real region
			if err != nil {
				return nil, err
			}
			nodes = append(nodes, name.Node())
		}
		allow[role] = nodes
	}
	return allow, nil
}

// withAbsolutePaths returns the request with each path that will be stored made absolute.
func (r Request) withAbsolutePaths() (Request, error) {
	r.NomadConfig = slices.Clone(r.NomadConfig)
	paths := []*string{
		&r.ConfigPath, &r.StateDir, &r.ConsulTokenFile, &r.IdentityCA, &r.AgentCA, &r.CRLSigner,
		&r.Issuer.Delegate, &r.Issuer.ConfigFile,
	}
	for i := range r.NomadConfig {
		paths = append(paths, &r.NomadConfig[i])
	}
	for _, path := range paths {
		if *path == "" {
			continue
		}
		absolute, err := filepath.Abs(*path)
		if err != nil {
			return r, err
		}
		*path = absolute
	}
	return r, nil
}

// Command returns a command line that runs one of our programs with this config.
func (r Request) Command(program string, args ...string) string {
	if r.ConfigPath != config.DefaultPath {
		args = slices.Concat([]string{"--config", r.ConfigPath}, args)
	}
	return render.Shell(slices.Concat([]string{program}, args)...)
}
