package bootstrap

import (
	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// A Site is what is known of a node beyond its config file.
type Site struct {
	Choices
	Agent nomadconf.Agent
	// Guessed is true if there is no Nomad config to read, so Agent holds Nomad's defaults.
	Guessed bool
}

// Survey reads the Nomad config that given names, or else the one that bootstrap used.
func Survey(c *config.Config, given Choices) (Site, error) {
	rec, err := readRecord(c.StateDir)
	if err != nil {
		return Site{}, err
	}
	s := Site{Choices: given.or(rec.Choices)}
	if s.Guessed = len(s.NomadConfig) == 0; s.Guessed {
		s.Agent, err = guessAgent(c)
	} else {
		s.Agent, err = nomadconf.Load(s.NomadConfig)
	}
	return s, err
}

// guessAgent tells server from client by the agent's certificate. With no
// advertised host, Consul uses its node's.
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
	if c.Agent.CertFile == "" { // a host with no agent
		return a, nil
	}
	certs, err := pemfile.Certificates(c.Agent.CertFile)
	for _, cert := range certs {
		a.Server = a.Server || cert.VerifyHostname(a.Region.AgentName(nomad.Server)) == nil
		a.Client = a.Client || cert.VerifyHostname(a.Region.AgentName(nomad.Client)) == nil
	}
	return a, err
}
