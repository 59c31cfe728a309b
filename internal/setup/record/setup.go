package record

import (
	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// A Setup is how a node is set up, beyond its config file: bootstrap's choices,
// and the Nomad agent as its config describes it now.
type Setup struct {
	Choices
	State
	Agent nomadconf.Agent
	// AgentGuessed is true if no Nomad config was named. Agent then holds Nomad's defaults.
	AgentGuessed bool
}

// LoadSetup reads a node's record and then Nomad's config. Flags override the recorded choices.
func LoadSetup(c *config.Config, flags Choices) (Setup, error) {
	rec, err := Read(c.StateDir)
	if err != nil {
		return Setup{}, err
	}
	s := Setup{Choices: flags.Or(rec.Choices), State: rec.State}
	if s.AgentGuessed = len(s.NomadConfig) == 0; s.AgentGuessed {
		s.Agent, err = guessAgent(c)
	} else {
		s.Agent, err = nomadconf.Load(s.NomadConfig)
	}
	return s, err
}

// guessAgent describes an agent with Nomad's default ports and service names. Its
// certificate shows whether it is a server or a client. The advertised host stays
// empty, so that Consul uses the address of its own node.
func guessAgent(c *config.Config) (nomadconf.Agent, error) {
	http := c.Agent.Address
	ports := func(host string) nomadconf.Endpoints {
		return nomadconf.Endpoints{
			HTTP: network.HostPort{Host: host, Port: http.Port},
			RPC:  network.HostPort{Host: host, Port: nomadconf.DefaultRPCPort},
			Serf: network.HostPort{Host: host, Port: nomadconf.DefaultSerfPort},
		}
	}
	a := nomadconf.Agent{
		Name: c.Node, Region: c.Agent.Region, Local: ports(http.Host), Advertised: ports(""),
		Consul: nomadconf.Consul{ServerService: nomadconf.DefaultServerService, ClientService: nomadconf.DefaultClientService},
	}
	if !c.HasAgent() {
		return a, nil
	}
	mode := nomadconf.ModeOf(c.Agent.ServerName, a.Region)
	a.Server, a.Client = mode == nomad.Server, mode == nomad.Client
	certs, err := pemfile.Certificates(c.Agent.CertFile)
	for _, cert := range certs {
		a.Server = a.Server || cert.VerifyHostname(a.Region.AgentName(nomad.Server)) == nil
		a.Client = a.Client || cert.VerifyHostname(a.Region.AgentName(nomad.Client)) == nil
	}
	return a, err
}
