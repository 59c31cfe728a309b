package render

import (
	"cmp"
	"errors"
	"fmt"
	"net"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/policy"
)

// DefaultPublisherAddress is where the packaged socket unit listens.
const DefaultPublisherAddress = "127.0.0.1:653"

// PublisherAddress returns where the key publisher listens.
func (in Input) PublisherAddress() string { return cmp.Or(in.Listen, DefaultPublisherAddress) }

// ServerGateName returns the name that a Nomad server's gate shows.
func (in Input) ServerGateName() string { return in.GateNameOf(nomad.Server) }

func (in Input) publisherTargets() (targets []string) {
	for _, gate := range in.Gates {
		targets = append(targets, "gate://"+gate)
	}
	if len(targets) == 0 {
		return []string{in.gateTarget("")}
	}
	return targets
}

// PublisherGates returns the gates that the publisher asks, or an error that says why it cannot run.
func (in Input) PublisherGates() ([]probe.Checker, error) {
	host, _, _ := net.SplitHostPort(in.PublisherAddress())
	name := in.ServerGateName()
	switch {
	case len(in.Gates) == 0 && !in.Agent.Server:
		return nil, errors.New("only a Nomad server may answer for the keys, and this host is none; " +
			"name each server's gate with --gate HOST:PORT")
	case !net.ParseIP(host).IsLoopback():
		return nil, fmt.Errorf("the keys are served as plain HTTP, "+
			"so --relay-listen must be a loopback address, such as %s", DefaultPublisherAddress)
	case nomadconf.ModeOf(name, in.Config.Agent.Region) != nomad.Server:
		return nil, fmt.Errorf(`a server cannot be told from a client by the name %q; `+
			`give the agents certificates as "nomad tls cert create" makes them`, name)
	}
	base := probe.Checker{Credentials: probe.IdentityDir(in.Identity.Dir), ServerName: name, Timeout: jwks.DefaultTimeout}
	return jwks.ParseGates(base, in.publisherTargets())
}

func publisherArgs(in Input) []string {
	args := []string{"--listen", in.PublisherAddress(), "--identity", in.Identity.Dir}
	if in.Config.Agent.ServerName != "" {
		args = append(args, "--server-name", in.ServerGateName())
	}
	if listen := in.Config.JWKS.MetricsListen; listen != (network.HostPort{}) {
		args = append(args, "--metrics-listen", listen.String())
	}
	return append(args, in.publisherTargets()...)
}

// publisherEnvFile returns the function that renders the publisher's settings, if it can run.
func publisherEnvFile(d *Daemon) func(Input) ([]byte, error) {
	return func(in Input) ([]byte, error) {
		if _, err := in.PublisherGates(); err != nil {
			return nil, err
		}
		return d.envFile(in)
	}
}

func publisherSteps(in Input) []string {
	return []string{"Point Vault's jwks_url, or Consul's JWKSURL, at http://" + in.PublisherAddress() + policy.JWKS.Path()}
}
