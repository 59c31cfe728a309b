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

// healthTimeout is short, because a server with no leader takes 5 s to say so, and that is only a note.
const healthTimeout = 2 * time.Second

// agentAnswers asks the agent for its health as the gate will, with the agent's own certificate.
func agentAnswers(ctx context.Context, p node.Plan) []node.Finding {
	if !p.Spec.HasAgent {
		return nil
	}
	r := ask(toAgent, "health")
	who, err := asAgent(p.Config())
	if err != nil {
		return one(r.fail(newCertificate(p), "the agent's TLS files cannot be used: %v", err))
	}
	// With type=none the agent answers at once, even if it has no leader.
	at := network.TCP(p.Config().Agent.Address.String())
	_, err = who.request(ctx, at, http.MethodGet, policy.Health.Path()+"?type=none")
	if err != nil {
		return one(agentFailure(r, p, who, err))
	}

	who.timeout = healthTimeout
	reply, err := who.request(ctx, at, http.MethodGet, policy.Health.Path())
	switch {
	case err != nil:
		return one(r.note("", "the Nomad agent runs but is slow to report its health, as when there is no leader"))
	case !isFromNomad(policy.Health, reply) && reply.Status != http.StatusTooManyRequests:
		return one(r.fail("check the HTTP address and port in Nomad's config, and what listens there",
			"%d from %s, which is not how Nomad answers: %.200q", reply.Status, at, reply.Body))
	case reply.Status != http.StatusOK:
		return one(r.note("", "the Nomad agent runs but is not healthy: %d %.200q", reply.Status, reply.Body))
	}
	return nil
}

// agentFailure explains why a request with the agent's own certificate got no answer.
func agentFailure(r row, p node.Plan, who caller, err error) node.Finding {
	agent := p.Config().Agent
	_, certErr := who.pair.Leaf().Verify(x509.VerifyOptions{
		Roots:         who.roots,
		Intermediates: pemfile.Pool(who.pair.Chain[1:]...),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return r.fail(startNomad, "the Nomad agent is not running: nothing listens at %s", agent.Address)
	case network.IsTimeout(err):
		return r.fail(restartNomad, "the Nomad agent at %s does not answer within %s", agent.Address, who.timeout)
	case certErr != nil:
		return r.fail(newCertificate(p),
			"the Nomad agent refuses its own certificate, which the gate must present: %v. "+
				"Replace %s and its key, and reload Nomad", certErr, agent.CertFile)
	}
	return r.fail("systemctl reload nomad",
		"the Nomad agent at %s refuses its own certificate, or shows another: %v. It may not have loaded %s and %s yet",
		agent.Address, err, agent.CertFile, agent.CAFile)
}

// newCertificate returns the command that makes a new certificate for this agent. It needs the CA's key.
func newCertificate(p node.Plan) string {
	mode := "-client"
	if p.Facts.Agent.Server {
		mode = "-server"
	}
	agent := p.Config().Agent
	region := agent.Region.String()
	return render.Shell("nomad", "tls", "cert", "create", mode, "-region", region, "-ca", agent.CAFile)
}
