package nomad

// A Listener is one of an agent's ports, named by the tag that it has in Consul.
type Listener string

// The listeners.
const (
	HTTP Listener = "http"
	RPC  Listener = "rpc"
	Serf Listener = "serf"
)
