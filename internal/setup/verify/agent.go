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
	// agentRoute answers at once, with or without ACLs and a leader.
	agentRoute = "/v1/agent/members"
)

// The first bytes on Nomad's RPC port choose TLS, and then the plain RPC codec.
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
		_, err := v.ask(who, network.TCP(v.config.Agent.Address.String()), http.MethodGet, agentRoute)
		return err
	}}}
	if v.setup.Agent.Server { // a client listens for no RPC
		ports = append(ports, port{"agent RPC", "Status.Ping", v.ping})
	}
	return ports
}

// agentControls shows that each port answers a good certificate, without which
// a refusal would prove nothing.
func (v verifier) agentControls(agent caller) (checks []Check) {
	for _, p := range v.ports() {
		c := Check{Caller: agent.name, Target: p.target, Request: p.request}.with(Pass, "answered (the control)")
		if err := p.try(agent); err != nil {
			c = c.with(Unknown, "the control failed: %v; is Nomad running, with TLS on this port?", err)
		}
		checks = append(checks, c)
	}
	return checks
}

func (v verifier) agentRefusals(who caller, atGate Check, controls []Check) (checks []Check) {
	for i, p := range v.ports() {
		c := Check{Caller: who.name, Target: p.target, Request: p.request}
		switch err := p.try(who); {
		case err == nil:
			c = c.with(Leak, "the agent answered; turn on verify_https_client and rpc in Nomad's tls block")
		case controls[i].Result != Pass || errors.Is(err, syscall.ECONNREFUSED) || !network.IsAlert(err) && !network.IsGone(err):
			c = c.with(Unknown, "%v", err)
		case atGate.Result != Pass:
			// An expired certificate is refused too, and says nothing about a valid one.
			c = c.with(Unknown, "refused, but the gate did not show that the identity is valid")
		default:
			c = c.with(Pass, refusedInHandshake)
		}
		checks = append(checks, c)
	}
	return checks
}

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
	conn, err := network.Handshake(context.Background(), plain, protocol.AgentTLS(who.pair, v.roots, v.names()))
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
