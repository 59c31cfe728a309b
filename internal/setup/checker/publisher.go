package checker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/jwks"
	"github.com/healthcert/healthcert/policy"
)

// DefaultPublisherAddress is where the packaged socket unit listens.
const DefaultPublisherAddress = "127.0.0.1:653"

// A Publisher holds the choices for "healthprobe jwks". They are apart from
// the other checkers', because a host can run it beside any of them.
type Publisher struct {
	// Gates are HOST:PORT of Nomad servers' gates. With none, it asks this node's.
	Gates  []string `json:"gates,omitempty"`
	Listen string   `json:"listen,omitempty"`
}

// Or returns p with each empty field taken from other.
func (p Publisher) Or(other Publisher) Publisher {
	if len(p.Gates) == 0 {
		p.Gates = other.Gates
	}
	p.Listen = cmp.Or(p.Listen, other.Listen)
	return p
}

// Address returns where the publisher listens.
func (p Publisher) Address() string { return cmp.Or(p.Listen, DefaultPublisherAddress) }

// Publishes reports whether a config has the identity that set-up gives the key publisher.
func Publishes(c *config.Config) bool {
	return c != nil && slices.ContainsFunc(c.Identities, func(id config.Identity) bool {
		return id.Label == string(JWKS) && id.Profile.Name.Role() == policy.JWKS
	})
}

// ServerGateName returns the name that a Nomad server's gate shows.
func (n Node) ServerGateName() string {
	n.AgentMode = nomad.Server
	return n.agentName()
}

func (n Node) publisherTargets() (targets []string) {
	for _, gate := range n.Publisher.Gates {
		targets = append(targets, "gate://"+gate)
	}
	if len(targets) == 0 {
		return []string{n.gateTarget("")}
	}
	return targets
}

// PublisherGates returns the gates that the publisher asks, or an error that says why it cannot run.
func (n Node) PublisherGates() ([]probe.Checker, error) {
	host, _, _ := net.SplitHostPort(n.Publisher.Address())
	switch name := n.ServerGateName(); {
	case len(n.Publisher.Gates) == 0 && !n.Agent.Server:
		return nil, errors.New("only a Nomad server may answer for the keys, and this host is none; name each server's gate with --gate HOST:PORT")
	case !net.ParseIP(host).IsLoopback():
		return nil, fmt.Errorf("the keys are served as plain HTTP, so --relay-listen must be a loopback address, such as %s", DefaultPublisherAddress)
	case nomadconf.ModeOf(name, n.Config.Agent.Region) != nomad.Server:
		return nil, fmt.Errorf(`a server cannot be told from a client by the name %q; give the agents certificates as "nomad tls cert create" makes them`, name)
	}
	base := probe.Checker{Credentials: probe.IdentityDir(n.Identity.Dir), ServerName: n.ServerGateName(), Timeout: jwks.DefaultTimeout}
	return jwks.ParseGates(base, n.publisherTargets())
}

func publisherArgs(n Node) []string {
	args := []string{"--listen", n.Publisher.Address(), "--identity", n.Identity.Dir}
	if n.Config.Agent.ServerName != "" {
		args = append(args, "--server-name", n.ServerGateName())
	}
	if listen := n.Config.JWKS.MetricsListen; listen != (network.HostPort{}) {
		args = append(args, "--metrics-listen", listen.String())
	}
	return append(args, n.publisherTargets()...)
}

// renderPublisher returns the function that renders the publisher's settings, if it can run.
func renderPublisher(d *Daemon) func(Node) ([]byte, error) {
	return func(n Node) ([]byte, error) {
		if _, err := n.PublisherGates(); err != nil {
			return nil, err
		}
		return d.EnvFile(n)
	}
}

func publisherSteps(n Node) []string {
	return []string{"Point Vault's jwks_url, or Consul's JWKSURL, at http://" + n.Publisher.Address() + policy.JWKS.Path()}
}
