package verify

import (
	"context"
	"crypto/tls"
	"errors"
	"net"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/policy"
)

const maxBody = 32 << 20

// request makes one HTTPS request on a new connection.
func (v verifier) request(who caller, at network.Address, method, target string) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), v.config.Agent.Timeout+time.Second)
	defer cancel()
	client := httpclient.New(func(ctx context.Context) (net.Conn, error) {
		return network.Dial(ctx, at, protocol.AgentTLS(who.pair, v.roots, v.agentNames))
	})
	defer client.Close()
	return client.Do(ctx, method, target, http.Header{"Host": {"localhost"}, "User-Agent": {"healthcert-verify"}}, maxBody)
}

// A judge gives a check its result, from the gate's reply or the error in getting one.
type judge func(Check, httpclient.Reply, error) Check

// A gate is one to ask, with its name in the report.
type gate struct {
	name    string
	address network.Address
}

func (v verifier) ownGate() gate { return gate{"gate", v.config.Gate.Listen.Local()} }

func (v verifier) askGate(at gate, who caller, method, target string, judge judge) Check {
	reply, err := v.request(who, at.address, method, target)
	return judge(Check{Caller: who.name, Target: at.name, Request: method + " " + target}, reply, err)
}

// gateRoutes checks that a gate serves an identity its role's route, and refuses
// it similar requests. The first check that it returns is for the role's route.
func (v verifier) gateRoutes(at gate, who caller, role policy.Role) []Check {
	reply, err := v.request(who, at.address, http.MethodGet, role.Path())
	checks := []Check{judgeOwnRoute(Check{Caller: who.name, Target: at.name, Request: "GET " + role.Path()}, reply, err)}
	if err != nil {
		return checks
	}
	forbidden := []string{"/v1/jobs"}
	for _, other := range []policy.Role{policy.Health, policy.Metrics, policy.JWKS} {
		if other != role {
			forbidden = append(forbidden, other.Paths()...)
		}
	}
	for _, target := range append(forbidden, role.Path()+"/../self", role.Path()+"?region=other") {
		checks = append(checks, v.askGate(at, who, http.MethodGet, target, judgeForbiddenRoute))
	}
	return append(checks, v.askGate(at, who, http.MethodOptions, role.Path(), judgeForbiddenRoute))
}

// gateRefusal checks that this node's gate refuses a caller who has no confined identity.
func (v verifier) gateRefusal(who caller) Check {
	return v.askGate(v.ownGate(), who, http.MethodGet, policy.Health.Path(), judgeForbiddenCaller)
}

// judgeOwnRoute passes any answer that came from the agent, even an unhealthy one.
func judgeOwnRoute(c Check, reply httpclient.Reply, err error) Check {
	switch {
	case network.IsAlert(err):
		return c.withResult(Fail, `the gate refused the identity (%v); see its log and "healthcert status"`, err)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return c.withResult(Unknown, "%v; is that the right gate?", err)
	case err != nil:
		return c.withResult(Unknown, "%v; is healthgate running?", err)
	case protocol.ResultOf(reply.Header) != protocol.FromAgent:
		return c.withResult(Fail, "%d %.200s", reply.Status, reply.Body)
	}
	return c.withResult(Pass, "%d from the agent", reply.Status)
}

// judgeForbiddenRoute passes only the gate's own refusal. One from the agent means that the request got through.
func judgeForbiddenRoute(c Check, reply httpclient.Reply, err error) Check {
	switch {
	case err != nil:
		return c.withResult(Unknown, "%v", err)
	case protocol.ResultOf(reply.Header) == protocol.Refused:
		return c.withResult(Pass, "%d refused", reply.Status)
	}
	return c.withResult(Leak, "%d, not refused", reply.Status)
}

// judgeForbiddenCaller passes only a refusal in the TLS handshake.
func judgeForbiddenCaller(c Check, reply httpclient.Reply, err error) Check {
	switch {
	case network.IsAlert(err):
		return c.withResult(Pass, refusedInHandshake)
	case err != nil:
		return c.withResult(Unknown, "%v", err)
	}
	return c.withResult(Leak, "%d: the handshake succeeded", reply.Status)
}
