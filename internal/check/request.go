package check

import (
	"context"
	"crypto/tls"
	"crypto/x509"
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

// A caller makes requests of a gate or an agent.
type caller struct {
	name string
	// pair is the client certificate. With the zero pair, none is sent.
	pair  pemfile.Pair
	roots *x509.CertPool
	// The other side's certificate must have one of serverNames.
	serverNames []string
	timeout     time.Duration
}

// anonymous returns a caller with no certificate, who trusts the agent CA.
func anonymous(c *config.Config) (caller, error) {
	roots, err := pemfile.ReadRoots(c.Agent.CAFile)
	return caller{
		name:        "no certificate",
		roots:       roots.Pool(),
		serverNames: c.Agent.Names(),
		timeout:     c.Agent.Timeout + time.Second, // the gate gives up first, and says why
	}, err
}

// asAgent returns a caller with the agent's own certificate.
func asAgent(c *config.Config) (caller, error) {
	who, err := anonymous(c)
	if err != nil {
		return caller{}, err
	}
	who.name = "agent's certificate"
	who.pair, err = pemfile.ReadPair(c.Agent.CertFile, c.Agent.KeyFile)
	return who, err
}

// asIdentity returns a caller with an identity's certificate.
func asIdentity(c *config.Config, id config.Identity) (caller, error) {
	who, err := anonymous(c)
	if err != nil {
		return caller{}, err
	}
	stored, err := identitydir.Dir{Path: id.Dir, Group: id.Group}.Read()
	who.name, who.pair = "identity "+id.Label, stored.Pair
	return who, err
}

// unreadableIdentity returns the finding for an error from asIdentity.
func unreadableIdentity(p node.Plan, id config.Identity, err error) node.Finding {
	r := row{"identity " + id.Label, toDisk, "read " + id.Dir}
	return r.unknown(p.Spec.Command("healthcert", "renew", "--once"), "%v", err)
}

// ask returns the row for one of this caller's requests.
func (who caller) ask(to target, request string) row { return row{who.name, to, request} }

func (who caller) tlsConfig() *tls.Config {
	return protocol.AgentTLS(who.pair, who.roots, who.serverNames)
}

// request makes one HTTPS request on a new connection.
func (who caller) request(ctx context.Context, at network.Address, method, path string) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, who.timeout)
	defer cancel()
	return node.Ask(ctx, at, who.tlsConfig(), method, path)
}

// getPlain makes one request in plain HTTP.
func getPlain(ctx context.Context, address, path string, timeout time.Duration) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return node.Ask(ctx, network.TCP(address), nil, http.MethodGet, path)
}
