package nomad

import "github.com/healthcert/healthcert/internal/network"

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
