package node

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
)

// DefaultNomadConfig is where Nomad's packages keep its config.
const DefaultNomadConfig = "/etc/nomad.d"

// fixNomadConfig is the remedy for settings of Nomad that cannot be read.
const fixNomadConfig = "check Nomad's config, and name each of the agent's -config paths with --nomad-config"

// AgentFacts are what is known of the Nomad agent.
type AgentFacts struct {
	// Launch is zero if Nomad's settings were not read. Agent then holds what our config says, and Nomad's defaults.
	Launch nomadconf.Launch
	Agent  nomadconf.Agent
	// Name is the node's health identity.
	Name policy.Name
	// Roots are the agent's CAs.
	Roots pemfile.Roots
	// ServerName is the name in the agent's certificate, or "" if it has one of the usual names.
	ServerName string
	// Greeting is what the running agent shows at the address in Nomad's settings. Only up and verify ask for it.
	Greeting probe.Greeting
	// GreetingToGate is what it shows at the config's agent.address, which the gate asks. That is usually the same.
	GreetingToGate probe.Greeting
}

// RunsWithVerify returns the verify_https_client that the running agent has loaded. Its files may say otherwise, since
// Nomad applies a change of that setting only when it starts, or when it reloads a TLS file that has changed.
func (a AgentFacts) RunsWithVerify() nomad.Switch { return a.Greeting.VerifyHTTPSClient }

// handshakeTimeout is as long as a healthy agent may take to answer, unless agent.timeout allows it longer.
const handshakeTimeout = 5 * time.Second

// greetAgent shakes hands with the running agent, once at each address.
func (a *AgentFacts) greetAgent(ctx context.Context, s Spec) {
	if !s.HasAgent || (s.Goal != Up && s.Goal != Inspect) {
		return
	}
	timeout := handshakeTimeout
	if c := s.Stored.Config; c != nil {
		timeout = max(timeout, c.Agent.Timeout)
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	nomads := a.Agent.Local.HTTP
	if s.Goal == Up || s.Stored.Config.Agent.Address == nomads { // up writes Nomad's address into the config
		a.Greeting = probe.Handshake(ctx, nomads.String())
		a.GreetingToGate = a.Greeting
		return
	}
	var handshakes sync.WaitGroup
	handshakes.Go(func() { a.Greeting = probe.Handshake(ctx, nomads.String()) })
	handshakes.Go(func() { a.GreetingToGate = probe.Handshake(ctx, s.Stored.Config.Agent.Address.String()) })
	handshakes.Wait()
}

// KnowsNomad reports whether Agent comes from Nomad's own settings.
func (a AgentFacts) KnowsNomad() bool { return len(a.Launch.Config)+len(a.Launch.Flags) > 0 }

func (h Host) observeAgent(ctx context.Context, s Spec) (a AgentFacts, err error) {
	knowsConfigPaths := len(s.NomadConfig)+len(s.Stored.Launch.Config) > 0
	switch {
	case s.Goal.SetsUp() && !s.HasAgent:
		a.Agent, err = remoteAgents(s)
	case !s.Goal.SetsUp() && !knowsConfigPaths:
		a.Agent, err = guessAgent(s.Stored.Config)
	default:
		a.Launch, a.Agent, err = h.readNomad(ctx, s)
	}
	if err != nil || s.Goal.takesDown() {
		return a, err
	}
	a.Name, err = nodeName(s, a.Agent)
	if err != nil {
		return a, err
	}
	if s.Stored.Config != nil {
		a.ServerName = s.Stored.Config.Agent.ServerName
	}
	if s.Goal == Inspect { // the checks make requests with the agent's files, and so find any fault in them
		return a, nil
	}
	return a, a.readTLSFiles(s.HasAgent)
}

// readNomad finds the agent's settings, and reads them. It prefers the command line of the running nomad.service. But
// if the operator has named -config paths that nomad.service does not use, they belong to another agent on this host.
func (h Host) readNomad(ctx context.Context, s Spec) (launch nomadconf.Launch, agent nomadconf.Agent, err error) {
	launch = s.Stored.Launch
	if len(s.NomadConfig) > 0 && !slices.Equal(s.NomadConfig, launch.Config) {
		launch = nomadconf.Launch{Config: s.NomadConfig}
	}
	pid, _ := strconv.Atoi(h.Systemd.Property(ctx, NomadUnit, "MainPID")) // 0 if it is not running
	running, err := nomadconf.LaunchOf(pid)
	sharesPath := slices.ContainsFunc(running.Config, func(path string) bool {
		return slices.Contains(launch.Config, path) || slices.Contains(launch.Config, filepath.Dir(path))
	})
	followedUnitBefore := launch.Env != nil // only a running process gives the variables
	followsUnit := sharesPath || followedUnitBefore || len(launch.Config) == 0
	switch {
	case followsUnit && err == nil:
		launch = running
	case followsUnit && !errors.Is(err, nomadconf.ErrNoAgent):
		return launch, agent, problemf("start Nomad from config files alone", "%w", err)
	case len(launch.Config) == 0:
		launch.Config = []string{DefaultNomadConfig}
	}
	agent, err = launch.Load(s.Stored.DropIn)
	if errors.Is(err, fs.ErrNotExist) && s.Stored.Config == nil {
		return launch, agent, problemf(fixNomadConfig+"; on a host with no agent, give --agent-ca", "%w", err)
	}
	if err != nil {
		return launch, agent, problemf(fixNomadConfig, "%w", err)
	}
	return launch, agent, nil
}

// ReadNomad returns the agent's settings as the first set-up of this node would find them.
func (h Host) ReadNomad(ctx context.Context, nomadConfig []string) (nomadconf.Agent, error) {
	r, err := Request{NomadConfig: nomadConfig}.withAbsolutePaths()
	if err != nil {
		return nomadconf.Agent{}, err
	}
	_, agent, err := h.readNomad(ctx, Spec{Request: r})
	return agent, err
}

// remoteAgents describes the agents to a host that has none. All that it knows of them is their CA and their region.
func remoteAgents(s Spec) (nomadconf.Agent, error) {
	region, err := nomad.ParseRegion(cmp.Or(s.Region, "global"))
	if err != nil {
		return nomadconf.Agent{}, usagef("give the region that is in Nomad's config", "--region: %w", err)
	}
	hostname, _ := os.Hostname() // nodeName refuses an empty name
	return nomadconf.Agent{Name: hostname, Region: region, TLS: nomadconf.TLS{CAFile: s.AgentCA}}, nil
}

// guessAgent describes an agent with Nomad's default ports and service names. Its
// certificate shows whether it is a server or a client. The advertised host stays empty.
func guessAgent(c *config.Config) (nomadconf.Agent, error) {
	if c == nil {
		return nomadconf.Agent{}, nil
	}
	http := c.Agent.Address
	ports := func(host string) nomad.Endpoints {
		return nomad.Endpoints{
			HTTP: network.HostPort{Host: host, Port: http.Port},
			RPC:  network.HostPort{Host: host, Port: nomadconf.DefaultRPCPort},
			Serf: network.HostPort{Host: host, Port: nomadconf.DefaultSerfPort},
		}
	}
	a := nomadconf.Agent{
		Name: c.Node, Region: c.Agent.Region, Local: ports(http.Host), Advertised: ports(""),
		TLS:    nomadconf.TLS{CAFile: c.Agent.CAFile},
		Consul: nomadconf.DefaultConsul(),
	}
	if !c.HasAgent() {
		return a, nil
	}
	mode := nomadconf.ModeOf(c.Agent.ServerName, a.Region)
	a.Server = mode == nomad.Server
	a.Client = mode == nomad.Client
	certs, err := pemfile.Certificates(c.Agent.CertFile)
	for _, cert := range certs {
		a.Server = a.Server || cert.VerifyHostname(a.Region.AgentName(nomad.Server)) == nil
		a.Client = a.Client || cert.VerifyHostname(a.Region.AgentName(nomad.Client)) == nil
	}
	return a, err
}

// nodeName chooses the name in the node's certificate. The --node flag comes first, then a
// name that the operator chose earlier, then Nomad's. So when Nomad is renamed, the next
// set-up follows, unless the new name cannot go in a certificate.
func nodeName(s Spec, agent nomadconf.Agent) (policy.Name, error) {
	name, err := policy.NewName(cmp.Or(s.Node, agent.Name), agent.Region.String(), policy.Health)
	c := s.Stored.Config
	if s.Node == "" && c != nil {
		wasChosenByOperator := c.Node != s.Stored.NomadName
		if wasChosenByOperator || err != nil || s.Goal == Inspect {
			name, err = policy.NewName(c.Node, agent.Region.String(), policy.Health)
		}
	}
	if err != nil {
		return name, usagef("set node to a name that does, with --node", "%w", err)
	}
	return name, nil
}

// readTLSFiles reads the agent's CAs, and checks that a gate could serve with its certificate.
func (a *AgentFacts) readTLSFiles(hasAgent bool) (err error) {
	tls := a.Agent.TLS
	switch {
	case hasAgent && !tls.HTTP:
		return problemf("let Consul check the agent as it is, or set tls.http = true",
			"TLS is off for Nomad's HTTP API (tls.http is not true), so healthcert is not needed")
	case hasAgent && (tls.CAFile == "" || tls.CertFile == "" || tls.KeyFile == ""):
		return problemf(fixNomadConfig, "Nomad's tls block needs ca_file, cert_file and key_file")
	}
	a.Roots, err = pemfile.ReadRoots(tls.CAFile)
	if err != nil || !hasAgent {
		return err
	}
	pair, err := pemfile.ReadPair(tls.CertFile, tls.KeyFile)
	if err != nil {
		return err
	}
	// The operator may have chosen another of the certificate's names.
	if a.ServerName == "" || pair.Leaf().VerifyHostname(a.ServerName) != nil {
		a.ServerName = a.Agent.ServerName(pair.Leaf())
	}
	names := gateconfig.Agent{Region: a.Agent.Region, ServerName: a.ServerName}.Names()
	if err := protocol.VerifyAgent(pair.Chain, a.Roots.Pool(), names); err != nil {
		return problemf(`give the agent a certificate as "nomad tls cert create" makes it`,
			"the gate could not serve with %s: %w", tls.CertFile, err)
	}
	return nil
}
