package verify

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/network/httpclient"
	"github.com/healthcert/healthcert/policy"
)

const maxBody = 32 << 20

// ask makes one request on a connection of its own.
func (v verifier) ask(who caller, at network.Address, method, target string) (httpclient.Reply, error) {
	ctx, cancel := context.WithTimeout(context.Background(), v.config.Agent.Timeout+time.Second)
	defer cancel()
	client := httpclient.New(func(ctx context.Context) (net.Conn, error) {
		return network.Dial(ctx, at, protocol.AgentTLS(who.pair, v.roots, v.names()))
	})
	defer client.Close()
	return client.Do(ctx, method, target, http.Header{"Host": {"localhost"}, "User-Agent": {"healthcert-verify"}}, maxBody)
}

// gateRoutes asks for the role's route, which is the first check, and then for what lies around it.
func (v verifier) gateRoutes(who caller, role policy.Role) []Check {
	own := Check{Caller: who.name, Target: "gate", Request: "GET " + role.Path()}
	switch reply, err := v.ask(who, v.config.Gate.Listen.Local(), http.MethodGet, role.Path()); {
	case network.IsAlert(err):
		return []Check{own.with(Fail, `the gate refused the identity (%v); see its log and "healthcert status"`, err)}
	case err != nil:
		return []Check{own.with(Unknown, "%v; is healthgate running?", err)}
	case protocol.ResultOf(reply.Header) != protocol.FromAgent:
		own = own.with(Fail, "%d %.200s", reply.Status, reply.Body)
	default:
		own = own.with(Pass, "%d from the agent", reply.Status)
	}
	other := policy.Metrics
	if role == other {
		other = policy.Health
	}
	checks := []Check{own}
	for _, try := range [][2]string{
		{http.MethodGet, "/v1/jobs"},
		{http.MethodGet, other.Path()},
		{http.MethodGet, role.Path() + "/../self"},
		{http.MethodGet, role.Path() + "?region=other"},
		{http.MethodOptions, role.Path()},
	} {
		c := Check{Caller: who.name, Target: "gate", Request: try[0] + " " + try[1]}
		switch reply, err := v.ask(who, v.config.Gate.Listen.Local(), try[0], try[1]); {
		case err != nil:
			c = c.with(Unknown, "%v", err)
		case protocol.ResultOf(reply.Header) == protocol.Refused:
			c = c.with(Pass, "%d refused", reply.Status)
		default:
			c = c.with(Leak, "%d, not refused", reply.Status)
		}
		checks = append(checks, c)
	}
	return checks
}

// gateStranger tries a credential that is no confined identity.
func (v verifier) gateStranger(who caller) Check {
	c := Check{Caller: who.name, Target: "gate", Request: "GET " + policy.Health.Path()}
	reply, err := v.ask(who, v.config.Gate.Listen.Local(), http.MethodGet, policy.Health.Path())
	switch {
	case network.IsAlert(err):
		return c.with(Pass, refusedInHandshake)
	case err != nil:
		return c.with(Unknown, "%v", err)
	}
	return c.with(Leak, "%d: the handshake succeeded", reply.Status)
}
