package node

import (
	"cmp"
	"context"
	"os"
	"strings"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// mustTryOwnGate reports whether this node's own gate may refuse a first sealed delegate. That is so on a node with a
// retired checker, whose gate stays at the earlier release until "up" moves the node.
// If this command changes whom the gate admits, the gate's present answer proves nothing.
func (t gateTrial) mustTryOwnGate() bool {
	c := t.Stored.Config
	if !t.HasAgent || !c.HasAgent() || !t.bringsSeal() {
		return false
	}
	isRestarted := t.ManagesUnits && t.facts.Have.StandIn.IsPending
	keepsName := t.Stored.Identity(HealthLabel).Profile.Name.Host() == t.facts.Name.Host()
	keepsCAs := t.IdentityCA == t.storedIdentityCA() && c.Agent.CAFile == t.facts.Agent.TLS.CAFile
	return keepsName && keepsCAs && !isRestarted
}

// otherGatesOf returns the gates of other nodes that a checker asks.
func (t gateTrial) otherGatesOf(ctx context.Context, c Checker) (gates []network.Address) {
	named := c.Gates
	if len(named) == 0 && c.Kind.CanDiscover() && t.bringsSeal() {
		named = t.discoverGates(ctx)
	}
	for _, gate := range named {
		if !t.HasAgent || !t.isOwnGate(gate, t.facts) {
			gates = append(gates, network.TCP(gate))
		}
	}
	return gates
}

// discoverGates returns the gates that a config from "config --discover" asks by default. Set-up has no record of such
// a config, so this is a guess. A wrong guess does no harm, since only a gate that admits this host counts.
func (t gateTrial) discoverGates(ctx context.Context) (gates []string) {
	fromOperator := consul.FromEnvironment(os.Getenv)
	ways := []consul.Options{fromOperator}
	if t.HasAgent {
		ways = chooseConsulAccess(t.Spec, t.facts.Agent.Consul.Access, fromOperator).Ways
	}
	port := t.usualGatePort()
	for _, way := range ways {
		_ = way.Use(func(client *consul.Client) error { // the caller warns if no gate is found
			prefixes := consul.AgentServicePrefixes()
			services, err := client.ServiceNames(ctx, string(nomad.HTTP), prefixes...)
			for _, service := range services {
				list, _ := client.List(ctx, service, prefixes...) // the other services still count
				for _, instance := range list.Instances {
					gates = append(gates, network.HostPort{Host: instance.Service.Address, Port: port}.String())
				}
			}
			return err
		})
	}
	return union(gates)
}

// usualGatePort returns the port of the gates that this host knows.
func (t gateTrial) usualGatePort() int {
	for _, c := range t.Checkers {
		if len(c.Gates) > 0 {
			return network.TCP(c.Gates[0]).Port()
		}
	}
	own, _ := network.ParseHostPort(t.gateListen(t.facts)) // a socket has no port
	return cmp.Or(own.Port, gateconfig.DefaultPort)
}

// gateNames returns the names that the gates of servers and of clients present. The trial accepts
// both, even where the config names only one, because it must find every gate that admits this host.
func gateNames(c *config.Config) []string {
	names := c.Agent.Names()
	if _, rest, isSet := strings.Cut(c.Agent.ServerName, "."); isSet {
		names = append(names, string(nomad.Server)+"."+rest, string(nomad.Client)+"."+rest)
	}
	return names
}
