package look

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

const (
	// healthPatience is short, because a server with no leader takes 5 s to say so and that is only a warning.
	healthPatience = 2 * time.Second
	maxHealthReply = 64 << 10
)

// checkAgent asks the agent for its health as the gate will, with the agent's own certificate.
func (l *looker) checkAgent(ctx context.Context) {
	agent := l.Node.Config.Agent
	roots, rootsErr := pemfile.ReadRoots(agent.CAFile)
	pair, pairErr := pemfile.ReadPair(agent.CertFile, agent.KeyFile)
	if err := cmp.Or(rootsErr, pairErr); err != nil {
		l.refuse(l.newCertificate(), "the agent's TLS files cannot be used: %v", err)
		return
	}
	client := httpclient.New(func(ctx context.Context) (net.Conn, error) {
		return network.Dial(ctx, network.TCP(agent.Address.String()), protocol.AgentTLS(pair, roots.Pool(), agent.Names()))
	})
	defer client.Close()
	ask := func(query string, patience time.Duration) (httpclient.Reply, error) {
		ctx, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		return client.Do(ctx, http.MethodGet, policy.Health.Path()+query, http.Header{"Host": {"localhost"}}, maxHealthReply)
	}

	_, err := ask("?type=none", agent.Timeout)
	_, unfit := pair.Leaf().Verify(x509.VerifyOptions{
		Roots: roots.Pool(), Intermediates: pemfile.Pool(pair.Chain[1:]...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	switch {
	case err == nil:
		if reply, err := ask("", healthPatience); err != nil {
			l.warn("the Nomad agent runs but is slow to report its health, as when there is no leader")
		} else if reply.Status != http.StatusOK {
			l.warn("the Nomad agent runs but is not healthy: %d %.200q", reply.Status, reply.Body)
		}
	case errors.Is(err, syscall.ECONNREFUSED):
		l.refuse("systemctl start nomad", "the Nomad agent is not running: nothing listens at %s", agent.Address)
	case network.IsTimeout(err):
		l.refuse("systemctl restart nomad", "the Nomad agent at %s does not answer within %s", agent.Address, agent.Timeout)
	case unfit != nil:
		l.refuse(l.newCertificate(), "the Nomad agent refuses its own certificate, which the gate must present: %v; replace %s and its key, and reload Nomad", unfit, agent.CertFile)
	default:
		l.refuse("systemctl reload nomad", "the Nomad agent at %s refuses its own certificate, or shows another: %v; it may not have loaded %s and %s yet", agent.Address, err, agent.CertFile, agent.CAFile)
	}
}

// newCertificate returns the command that makes a certificate for this agent, where the CA's key is.
func (l *looker) newCertificate() string {
	mode := "-client"
	if l.Node.Agent.Server {
		mode = "-server"
	}
	return command("nomad", "tls", "cert", "create", mode, "-region", l.Node.Config.Agent.Region.String(), "-ca", l.Node.Config.Agent.CAFile)
}
