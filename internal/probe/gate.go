package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/policy"
)

const (
	maxBody = 64 << 10
	// livenessQuery has the agent answer by itself. With any other, a server first asks its leader, who may be frozen.
	livenessQuery = "type=none"
)

type gateLink struct {
	httpclient.Client
	checker *Checker
}

func (s *Session) dialGate(ctx context.Context) (link, Result) {
	c, m := &s.checker, s.loaded
	names, err := c.gateNames(m.pair.Leaf())
	if err != nil {
		return nil, Resultf(Unknown, "%s is not a confined identity: %v", c.Credentials.certSource(), err)
	}
	conn, err := c.Target.dial(ctx, protocol.AgentTLS(m.pair, m.roots, names))
	if err != nil {
		return nil, c.gateFailure(err)
	}
	s.expireWithServerCertificate(conn)
	return gateLink{clientOn(conn), c}, Result{}
}

func (l gateLink) ask(ctx context.Context) (Result, bool, error) {
	target := l.checker.Target.request
	if l.checker.Liveness {
		target = policy.Health.Path() + "?" + livenessQuery
	}
	header := http.Header{"Host": {"healthgate"}, "User-Agent": {userAgent}}
	reply, err := l.Do(ctx, http.MethodGet, target, header, maxBody)
	// The first release's gate refuses that query. Under consul-script it outlives a package upgrade, and
	// without this second request the agent's rpc and serf would leave DNS until the next "healthcert up".
	isRefused := reply.Status == http.StatusBadRequest && protocol.ResultOf(reply.Header) == protocol.Refused
	if l.checker.Liveness && isRefused {
		reply, err = l.Do(ctx, http.MethodGet, l.checker.Target.request, header, maxBody)
	}
	if err != nil {
		return l.checker.gateFailure(err), false, err
	}
	result := judgeGate(reply)
	result.Agent = reply.Header.Get(protocol.AgentHeader)
	return result, !reply.Close, nil
}

// gateNames returns the names of which the gate's certificate must have one. The
// region in them is that of our own identity.
func (c *Checker) gateNames(identity *x509.Certificate) ([]string, error) {
	if c.ServerName != "" {
		return []string{c.ServerName}, nil
	}
	name, err := nameOf(identity)
	return nomad.RegionOf(name).AgentNames(), err
}

// gateFailure describes a gate that gave no answer. The outcome is always Unknown,
// because that says nothing about the agent.
func (c *Checker) gateFailure(err error) Result {
	var unverified *tls.CertificateVerificationError
	switch at := c.Target.address; {
	case network.IsTimeout(err):
		return Resultf(Unknown, "the gate at %s did not answer within %s", at, c.Timeout)
	case network.IsAlert(err):
		return Resultf(Unknown, "the gate at %s refused our certificate (%v); its log says why", at, err)
	case errors.As(err, &unverified):
		return Resultf(Unknown, "the gate at %s does not have the agent's certificate: %v", at, unverified.Err)
	case isPlaintext(err):
		return Resultf(Unknown, "the gate at %s is down or cannot be reached: that is a plaintext port, and a gate speaks TLS", at)
	default:
		return Resultf(Unknown, "the gate at %s is down or cannot be reached: %v", at, err)
	}
}

func judgeGate(reply httpclient.Reply) Result {
	switch result := protocol.ResultOf(reply.Header); {
	case result == protocol.AgentDown:
		return Resultf(Unhealthy, "%.400s", reply.Body).at(Unconnected)
	case result == protocol.AgentTimeout:
		return Resultf(Unhealthy, "%.400s", reply.Body).at(Connected)
	case result == protocol.Refused:
		return Resultf(Unknown, "the gate refused the request: %.400s", reply.Body).at(Connected)
	case result == protocol.GateError:
		return Resultf(Unknown, "%.400s", reply.Body).at(Connected)
	case result != protocol.FromAgent:
		return Resultf(Unknown, "the target answered %d with no %s header, so it is not a healthgate", reply.Status, protocol.ResultHeader).at(Connected)
	}
	outcome := Unknown
	switch reply.Status {
	case http.StatusOK:
		outcome = Healthy
	case http.StatusInternalServerError:
		outcome = Unhealthy
	}
	return Resultf(outcome, "the agent answered %d %.400s", reply.Status, reply.Body).at(Answered)
}
