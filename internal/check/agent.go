package check

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"io/fs"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// healthTimeout is short, because a server with no leader takes 5 s to say so, and before a set-up that is only a note.
const healthTimeout = 2 * time.Second

// agentAnswers asks the agent as the gate will, with the agent's own certificate.
func agentAnswers(ctx context.Context, p node.Plan) []node.Finding {
	if !p.Config().HasAgent() {
		return nil
	}
	r := ask(toAgent, "running")
	who, err := asAgent(p.Config())
	if err != nil {
		fix := replaceAgentCertificate(p)
		if errors.Is(err, fs.ErrPermission) {
			fix = "run this as root"
		}
		return one(r.unknown(fix, "the agent's TLS files cannot be used: %v", err))
	}
	// With type=none the agent answers at once, even if it has no leader.
	_, err = who.request(ctx, agentAddress(p), http.MethodGet, policy.Health.Path()+"?type=none")
	if err != nil {
		return one(agentFailure(r, p, who, err))
	}
	return nil
}

func agentAddress(p node.Plan) network.Address { return network.TCP(p.Config().Agent.Address.String()) }

// agentIsNomad refuses a set-up beside something that is not Nomad. An agent that is unhealthy gets only a note.
func agentIsNomad(ctx context.Context, p node.Plan) []node.Finding {
	who, err := asAgent(p.Config())
	if !p.Config().HasAgent() || err != nil { // agentAnswers reports the error
		return nil
	}
	r := ask(toAgent, "health")
	who.timeout = healthTimeout
	reply, err := who.request(ctx, agentAddress(p), http.MethodGet, policy.Health.Path())
	switch {
	case network.IsTimeout(err):
		return one(r.note("", "the Nomad agent is slow to report its health, as when there is no leader"))
	case err != nil: // agentAnswers reports it
		return nil
	case !isFromNomad(policy.Health, reply) && reply.Status != http.StatusTooManyRequests:
		return one(notNomad(r, p, reply))
	case reply.Status != http.StatusOK:
		return one(r.note("", "the Nomad agent runs but is not healthy: %.200q", complaint(reply)))
	}
	return nil
}

// agentIsHealthy asks the agent itself, since a node may have no identity for the health route.
func agentIsHealthy(ctx context.Context, p node.Plan) []node.Finding {
	who, err := asAgent(p.Config())
	if !p.Config().HasAgent() || err != nil { // agentAnswers reports the error
		return nil
	}
	r := ask(toAgent, "health")
	reply, err := who.request(ctx, agentAddress(p), http.MethodGet, policy.Health.Path())
	switch {
	case err != nil:
		return one(r.unknown(nomadLog, "the Nomad agent does not report its health: %v", err))
	case reply.Status == http.StatusTooManyRequests:
		return one(transient(r.unknown("close some connections, or raise limits.http_max_conns_per_client",
			"the Nomad agent has reached its limit of connections from this host")))
	case !isFromNomad(policy.Health, reply):
		return one(notNomad(r, p, reply))
	case reply.Status != http.StatusOK:
		return one(r.fail(healthRemedy(reply), "the Nomad agent runs but is not healthy: %.200q", complaint(reply)))
	}
	return one(r.pass("the Nomad agent is healthy"))
}

func notNomad(r row, p node.Plan, reply httpclient.Reply) node.Finding {
	return r.fail("check the HTTP address and port in Nomad's config, and what listens there",
		"%d from %s, which is not how Nomad answers: %.200q", reply.Status, agentAddress(p), reply.Body)
}

// complaint returns an unhealthy agent's own words, such as "No cluster leader".
func complaint(reply httpclient.Reply) string {
	return cmp.Or(nomad.Complaint(reply.Body), strings.TrimSpace(string(reply.Body)))
}

func healthRemedy(reply httpclient.Reply) string {
	if nomad.IsAboutLeader(complaint(reply)) {
		return `start a majority of Nomad's servers, and let them reach each other; "nomad server members" lists them`
	}
	return nomadLog
}

// agentFailure explains why a request with the agent's own certificate got no answer.
func agentFailure(r row, p node.Plan, who caller, err error) node.Finding {
	agent := p.Config().Agent
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return r.fail(startNomad, "the Nomad agent is not running: nothing listens at %s", agent.Address)
	case network.IsTimeout(err):
		return r.fail(restartNomad,
			"the Nomad agent is frozen or overloaded: %s does not answer within %s", agent.Address, who.timeout)
	}
	if expired, found := agentHasExpired(p); found {
		return expired
	}
	_, certErr := who.pair.Leaf().Verify(x509.VerifyOptions{
		Roots:         who.roots,
		Intermediates: pemfile.Pool(who.pair.Chain[1:]...),
		KeyUsages:     []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	if certErr != nil {
		return r.fail(replaceAgentCertificate(p),
			"the Nomad agent refuses its own certificate, which the gate must present: %v", certErr)
	}
	return r.fail(reloadNomad,
		"the Nomad agent at %s refuses its own certificate, or shows another: %v. It may not have loaded %s and %s yet",
		agent.Address, err, agent.CertFile, agent.CAFile)
}
