package probe

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io/fs"
	"net/http"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/policy"
)

const (
	// maxBody bounds the body of a health check's answer.
	maxBody = 64 << 10
	// livenessQuery makes the agent answer by itself. For any other query a server first asks
	// its leader, which may be frozen.
	livenessQuery = "type=none"
)

// A gateLink is a link to a healthgate.
type gateLink struct {
	httpclient.Client
	checker *Checker
}

func (s *Session) dialGate(ctx context.Context) (link, Result) {
	c, files := &s.checker, s.loaded
	names, err := c.gateNames(files.pair.Leaf())
	if err != nil {
		return nil, Resultf(Unknown, "%s is not a confined identity: %v", c.Credentials.certSource(), err)
	}
	conn, err := c.Target.dial(ctx, protocol.AgentTLS(files.pair, files.roots, names))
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
	reply, err := l.Do(ctx, http.MethodGet, target, gateHeader(), maxBody)
	// The first release's gate refuses livenessQuery, and a package upgrade leaves that gate running under the
	// checker consul-script. Without this retry, the agent's rpc and serf would leave DNS until "healthcert up".
	isRefused := reply.Status == http.StatusBadRequest && protocol.ResultOf(reply.Header) == protocol.Refused
	if l.checker.Liveness && isRefused {
		reply, err = l.Do(ctx, http.MethodGet, l.checker.Target.request, gateHeader(), maxBody)
	}
	if err != nil {
		return l.checker.gateFailure(err), false, err
	}
	result := gateResult(reply)
	result.Agent = reply.Header.Get(protocol.AgentHeader)
	result.AgentFileEnds, _ = time.Parse(time.RFC3339, reply.Header.Get(protocol.AgentFileHeader)) // zero if absent
	return result, !reply.Close, nil
}

func gateHeader() http.Header { return http.Header{"Host": {"healthgate"}, "User-Agent": {userAgent}} }

// gateNames returns the names that the gate's certificate may have: those of an agent in our own identity's region.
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
	result := c.describeGateFailure(err)
	result.GateIsDown = network.IsTimeout(err) || errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
	return result
}

func (c *Checker) describeGateFailure(err error) Result {
	at := c.Target.address
	unverified, isUnverified := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case network.IsTimeout(err):
		return Resultf(Unknown, "the gate at %s did not answer within %s", at, c.Timeout)
	case network.IsAlert(err):
		return Resultf(Unknown, "the gate at %s refused our certificate (%v); its log says why", at, err)
	case isUnverified:
		return Resultf(Unknown, "the gate at %s does not have the agent's certificate: %v", at, unverified.Err)
	case isPlaintext(err):
		return Resultf(Unknown, "the gate at %s is down or cannot be reached: "+
			"that is a plaintext port, and a gate speaks TLS", at)
	default:
		return Resultf(Unknown, "the gate at %s is down or cannot be reached: %v", at, err)
	}
}

// gateResult turns a gate's answer into a result. The gate says in a header whether the answer is the agent's.
func gateResult(reply httpclient.Reply) Result {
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
		const format = "the target answered %d with no %s header, so it is not a healthgate"
		return Resultf(Unknown, format, reply.Status, protocol.ResultHeader).at(Connected)
	}
	outcome := Unknown
	switch reply.Status {
	case http.StatusOK:
		outcome = Healthy
	case http.StatusInternalServerError:
		outcome = Unhealthy
	}
	result := Resultf(outcome, "the agent answered %d %.400s", reply.Status, reply.Body).at(Answered)
	if outcome == Unhealthy {
		result.Complaint = nomad.Complaint(reply.Body)
	}
	return result
}
