package verify

import (
	"context"
	"errors"
	"net"
	"net/http"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
)

const (
	refusedInHandshake = "refused in the handshake"
	// agentRoute is a route that Nomad answers at once, even with ACLs on or without a leader.
	agentRoute = "/v1/agent/members"
)

// A client of Nomad's RPC port sends RPCModeTLS, does the TLS handshake, and then sends RPCModeNomad.
const (
	RPCModeTLS   = 0x04
	RPCModeNomad = 0x01
)

// pingCall is a call of Status.Ping in MessagePack: a header, and empty arguments.
const pingCall = "\x82\xadServiceMethod\xabStatus.Ping\xa3Seq\x01" + "\x80"

// A port is one of the agent's listeners. try returns nil if the agent answered at all.
type port struct {
	target, request string
	try             func(caller) error
}

func (v verifier) ports() []port {
	ports := []port{{"agent HTTP", "GET " + agentRoute, func(who caller) error {
		_, err := v.request(who, network.TCP(v.config.Agent.Address.String()), http.MethodGet, agentRoute)
		return err
	}}}
	if v.setup.Agent.Server { // a client has no RPC port
		ports = append(ports, port{"agent RPC", "Status.Ping", v.ping})
	}
	return ports
}

// agentControls checks that each port answers the agent's own certificate. These are
// the controls: a port that refuses everyone proves nothing by refusing an identity.
func (v verifier) agentControls(agent caller) (checks []Check) {
	for _, p := range v.ports() {
		c := Check{Caller: agent.name, Target: p.target, Request: p.request}.withResult(Pass, "answered (the control)")
		if err := p.try(agent); err != nil {
			c = c.withResult(Unknown, "the control failed: %v; is Nomad running, with TLS on this port?", err)
		}
		checks = append(checks, c)
	}
	return checks
}

// agentRefusals checks that each of the agent's ports refuses an identity.
func (v verifier) agentRefusals(who caller, atGate Result, controls []Check) (checks []Check) {
	for i, p := range v.ports() {
		c := Check{Caller: who.name, Target: p.target, Request: p.request}
		checks = append(checks, judgeAgentRefusal(c, p.try(who), controls[i].Result, atGate))
	}
	return checks
}

// judgeAgentRefusal judges err, the outcome of an identity's request to the agent. A refusal
// counts only if that port answered the control, and the gate accepted the same identity.
func judgeAgentRefusal(c Check, err error, control, atGate Result) Check {
	refused := (network.IsAlert(err) || network.IsGone(err)) && !errors.Is(err, syscall.ECONNREFUSED)
	switch {
	case err == nil:
		return c.withResult(Leak, "the agent answered; turn on verify_https_client and rpc in Nomad's tls block")
	case control != Pass || !refused:
		return c.withResult(Unknown, "%v", err)
	case atGate != Pass:
		// The agent also refuses an expired certificate, which says nothing about a valid one.
		return c.withResult(Unknown, "refused, but the gate did not show that the identity is valid")
	}
	return c.withResult(Pass, refusedInHandshake)
}

// ping calls Status.Ping on the RPC port, and returns nil if the agent sends any answer.
func (v verifier) ping(who caller) error {
	deadline := time.Now().Add(v.config.Agent.Timeout)
	plain, err := (&net.Dialer{Deadline: deadline}).Dial("tcp", v.setup.Agent.Local.RPC.String())
	if err != nil {
		return err
	}
	defer plain.Close()
	_ = plain.SetDeadline(deadline) // if that fails, so does the write
	if _, err := plain.Write([]byte{RPCModeTLS}); err != nil {
		return err
	}
	conn, err := network.Handshake(context.Background(), plain, protocol.AgentTLS(who.pair, v.roots, v.agentNames))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, writeErr := conn.Write(append([]byte{RPCModeNomad}, pingCall...))
	if _, err := conn.Read(make([]byte, 512)); err != nil {
		return errors.Join(err, writeErr)
	}
	return nil
}
