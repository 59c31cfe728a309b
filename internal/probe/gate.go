package probe

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
)

const maxBody = 64 << 10

type gateLink struct {
	*protocol.Conn
	checker *Checker
}

func (s *Session) dialGate(deadline time.Time) (link, Result) {
	c, m := &s.checker, s.material
	names, err := c.gateNames(m.pair.Leaf())
	if err != nil {
		return nil, Resultf(Unknown, "%s is not a confined identity: %v", c.Credentials.CertFile, err)
	}
	conn, err := protocol.Dial(c.Target.network, c.Target.address, protocol.AgentTLS(m.pair, m.roots, names), deadline)
	if err != nil {
		return nil, c.gateFailure(err)
	}
	s.endWithPeer(conn.Conn)
	return gateLink{conn, c}, Result{}
}

func (l gateLink) ask(deadline time.Time) (Result, bool, error) {
	reply, err := l.Do(protocol.Request(http.MethodGet, "healthgate", l.checker.Target.request, userAgent), maxBody, deadline)
	if err != nil {
		return l.checker.gateFailure(err), false, err
	}
	return judgeGate(reply), !reply.Close, nil
}

// gateNames takes the region from the identity's own name.
func (c *Checker) gateNames(identity *x509.Certificate) ([]string, error) {
	if c.ServerName != "" {
		return []string{c.ServerName}, nil
	}
	name, err := nameOf(identity)
	return protocol.AgentNames(name.Region()), err
}

// gateFailure is always Unknown: a gate's trouble says nothing about its agent.
func (c *Checker) gateFailure(err error) Result {
	var unverified *tls.CertificateVerificationError
	switch at := c.Target.address; {
	case protocol.IsTimeout(err):
		return Resultf(Unknown, "the gate at %s did not answer within %s", at, c.Timeout)
	case protocol.IsAlert(err):
		return Resultf(Unknown, "the gate at %s refused our certificate (%v); its log says why", at, err)
	case errors.As(err, &unverified):
		return Resultf(Unknown, "the gate at %s does not have the agent's certificate: %v", at, unverified.Err)
	case isPlaintext(err):
		return Resultf(Unknown, "the gate at %s is down or cannot be reached: that is a plaintext port, and a gate speaks TLS", at)
	default:
		return Resultf(Unknown, "the gate at %s is down or cannot be reached: %v", at, err)
	}
}

func judgeGate(reply protocol.Reply) Result {
	switch result := reply.Result(); {
	case result == protocol.AgentDown || result == protocol.AgentTimeout:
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
