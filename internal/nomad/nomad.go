// Package nomad holds what all three programs know of a Nomad agent: its mode, region and listeners, and the names
// in its certificate. Nomad's config is read by the subpackage nomadconf, so that healthprobe need not link HCL.
package nomad

import (
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/policy"
)

// A Mode is what an agent runs as. One agent can run in both modes.
type Mode string

// The modes.
const (
	Server Mode = "server"
	Client Mode = "client"
)

// Query returns the query that limits the health route to this mode.
func (m Mode) Query() string { return "type=" + string(m) }

// A Region is a Nomad region that can go in a certificate. Only parsing makes one.
type Region struct{ name string }

// ParseRegion checks a region's name and lower-cases it.
func ParseRegion(s string) (Region, error) {
	name, err := policy.NewName("any", s, policy.Health)
	return RegionOf(name), err
}

// RegionOf returns the region of an identity.
func RegionOf(identity policy.Name) Region { return Region{identity.Region()} }

// String returns the region's name.
func (r Region) String() string { return r.name }

// AgentName returns the DNS name in the certificate of an agent in the given mode.
func (r Region) AgentName(m Mode) string { return string(m) + "." + r.name + ".nomad" }

// AgentNames returns the DNS names of which every agent's certificate has at least one.
func (r Region) AgentNames() []string { return []string{r.AgentName(Server), r.AgentName(Client)} }

// A Listener is one of an agent's ports, named by the tag that it has in Consul.
type Listener string

// The listeners.
const (
	HTTP Listener = "http"
	RPC  Listener = "rpc"
	Serf Listener = "serf"
)

// Endpoints are the addresses of an agent's three listeners. A client has only HTTP, and leaves the others zero.
type Endpoints struct{ HTTP, RPC, Serf network.HostPort }

// Of returns one listener's address.
func (e Endpoints) Of(listener Listener) network.HostPort {
	switch listener {
	case RPC:
		return e.RPC
	case Serf:
		return e.Serf
	}
	return e.HTTP
}

// A Switch is a setting that is on or off. It is "" where that is unknown.
type Switch string

// The positions.
const (
	On  Switch = "on"
	Off Switch = "off"
)
