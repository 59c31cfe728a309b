package check

import (
	"context"
	"crypto/x509"
	"errors"
	"net/http"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

// healthPatience is short, because a server with no leader takes 5 s to say so and that is only a note.
const healthPatience = 2 * time.Second

// agentAnswers asks the agent for its health as the gate will, with the agent's own certificate.
func agentAnswers(ctx context.Context, p node.Plan) []node.Finding {
	if !p.Spec.HasAgent {
		return nil
	}
	r, agent := ask("agent", "health"), p.Config().Agent
	who, err := asAgent(p.Config())
	if err != nil {
		return one(r.fail(newCertificate(p), "the agent's TLS files cannot be used: %v", err))
	}
	at := network.TCP(agent.Address.String())
	_, err = who.request(ctx, at, http.MethodGet, policy.Health.Path()+"?type=none")
	_, unfit := who.pair.Leaf().Verify(x509.VerifyOptions{
		Roots: who.roots, Intermediates: pemfile.Pool(who.pair.Chain[1:]...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return one(r.fail("systemctl start nomad", "the Nomad agent is not running: nothing listens at %s", agent.Address))
	case network.IsTimeout(err):
		return one(r.fail("systemctl restart nomad", "the Nomad agent at %s does not answer within %s", agent.Address, who.timeout))
	case err != nil && unfit != nil:
		return one(r.fail(newCertificate(p), "the Nomad agent refuses its own certificate, which the gate must present: %v. "+
			"Replace %s and its key, and reload Nomad", unfit, agent.CertFile))
	case err != nil:
		return one(r.fail("systemctl reload nomad", "the Nomad agent at %s refuses its own certificate, or shows another: %v. "+
			"It may not have loaded %s and %s yet", agent.Address, err, agent.CertFile, agent.CAFile))
	}
	who.timeout = healthPatience
	switch reply, err := who.request(ctx, at, http.MethodGet, policy.Health.Path()); {
	case err != nil:
		return one(r.note("", "the Nomad agent runs but is slow to report its health, as when there is no leader"))
	case reply.Status != http.StatusOK:
		return one(r.note("", "the Nomad agent runs but is not healthy: %d %.200q", reply.Status, reply.Body))
	}
	return nil
}

// newCertificate returns the command that makes a certificate for this agent, where the CA's key is.
func newCertificate(p node.Plan) string {
	mode := "-client"
	if p.Facts.Agent.Server {
		mode = "-server"
	}
	agent := p.Config().Agent
	return render.Shell("nomad", "tls", "cert", "create", mode, "-region", agent.Region.String(), "-ca", agent.CAFile)
}
