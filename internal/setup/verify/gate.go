package verify

import (
	"net/http"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/policy"
)

const maxBody = 32 << 20

// ask makes one request on a connection of its own.
func (v verifier) ask(who caller, at config.Address, method, target string) (protocol.Reply, error) {
	deadline := time.Now().Add(v.config.Agent.Timeout + time.Second)
	conn, err := protocol.Dial(at.Network, at.Addr, protocol.AgentTLS(who.pair, v.roots, v.names()), deadline)
	if err != nil {
		return protocol.Reply{}, err
	}
	defer conn.Close()
	return conn.Do(protocol.Request(method, "localhost", target, "healthcert-verify"), maxBody, deadline)
}

// gateRoutes asks for the role's route, which is the first check, and then for what lies around it.
func (v verifier) gateRoutes(who caller, role policy.Role) []Check {
	own := Check{Caller: who.name, Target: "gate", Request: "GET " + role.Path()}
	switch reply, err := v.ask(who, v.config.Gate.Listen.Local(), http.MethodGet, role.Path()); {
	case protocol.IsAlert(err):
		return []Check{own.with(Fail, `the gate refused the identity (%v); see its log and "healthcert status"`, err)}
	case err != nil:
		return []Check{own.with(Unknown, "%v; is healthgate running?", err)}
	case reply.Result() != protocol.FromAgent:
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
		case reply.Result() == protocol.Refused:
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
	case protocol.IsAlert(err):
		return c.with(Pass, refusedInHandshake)
	case err != nil:
		return c.with(Unknown, "%v", err)
	}
	return c.with(Leak, "%d: the handshake succeeded", reply.Status)
}
