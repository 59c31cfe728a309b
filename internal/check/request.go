package check

import (
	"context"
	"crypto/x509"
	"net"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

const maxBody = 32 << 20

// A caller makes requests of a gate or an agent.
type caller struct {
	name string
	// pair is its client certificate. With the zero pair, none is sent.
	pair  pemfile.Pair
	roots *x509.CertPool
	// serverNames are the names of which the other side's certificate must have one.
	serverNames []string
	timeout     time.Duration
}

// anonymous returns a caller with no certificate, who trusts the agent CA.
func anonymous(c *config.Config) (caller, error) {
	roots, err := pemfile.ReadRoots(c.Agent.CAFile)
	return caller{name: "no certificate", roots: roots.Pool(), serverNames: c.Agent.Names(), timeout: c.Agent.Timeout + time.Second}, err
}

// asAgent returns a caller with the agent's own certificate.
func asAgent(c *config.Config) (who caller, err error) {
	if who, err = anonymous(c); err != nil {
		return who, err
	}
	who.name = "agent's certificate"
	who.pair, err = pemfile.ReadPair(c.Agent.CertFile, c.Agent.KeyFile)
	return who, err
}

// asIdentity returns a caller with an identity, or else the finding that says why it cannot.
func asIdentity(p node.Plan, id config.Identity) (caller, []node.Finding) {
	who, err := anonymous(p.Config())
	who.name = "identity " + id.Label
	if err == nil {
		var stored identitydir.Identity
		stored, err = identitydir.Dir{Path: id.Dir, Group: id.Group}.Read()
		who.pair = stored.Pair
	}
	if err != nil {
		return who, one(row{who.name, "disk", "read " + id.Dir}.unknown(p.Spec.Command("healthcert", "renew", "--once"), "%v", err))
	}
	return who, nil
}

// request makes one HTTPS request on a new connection.
func (who caller) request(ctx context.Context, at network.Address, method, target string) (httpclient.Reply, error) {
	return send(ctx, who.timeout, method, target, "localhost", func(ctx context.Context) (net.Conn, error) {
		return network.Dial(ctx, at, protocol.AgentTLS(who.pair, who.roots, who.serverNames))
	})
}

// getPlain makes one request in plain HTTP.
func getPlain(ctx context.Context, address, path string, timeout time.Duration) (httpclient.Reply, error) {
	return send(ctx, timeout, http.MethodGet, path, address, func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address)
	})
}

func send(
	ctx context.Context, timeout time.Duration, method, target, host string, dial func(context.Context) (net.Conn, error),
) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	client := httpclient.New(dial)
	defer client.Close()
	return client.Do(ctx, method, target, http.Header{"Host": {host}, "User-Agent": {"healthcert-verify"}}, maxBody)
}
