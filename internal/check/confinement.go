package check

import (
	"context"
	"errors"
	"net"
	"net/http"
	"slices"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
)

const (
	refusedInHandshake = "refused in the handshake"
	// agentRoute is a route that Nomad answers at once, even with ACLs on or without a leader.
	agentRoute = "/v1/agent/members"
)

// A client of Nomad's RPC port sends RPCModeTLS, does the TLS handshake, and then sends rpcModeNomad.
const (
	RPCModeTLS   = 0x04
	rpcModeNomad = 0x01
)

// pingCall is a call of Status.Ping in MessagePack: a header, and empty arguments.
const pingCall = "\x82\xadServiceMethod\xabStatus.Ping\xa3Seq\x01" + "\x80"

// Confinement checks that each identity gets its own route through the gate, and nothing else from the gate or the agent.
func Confinement(ctx context.Context, p node.Plan) (findings []node.Finding) {
	c := p.Config()
	if !c.HasAgent() {
		return nil
	}
	agent, err := asAgent(c)
	if err != nil {
		return one(ask("disk", "read the agent's TLS files").unknown("run this as root, and check the agent block of "+c.Path,
			"verify needs the agent's certificate as its control: %v", err))
	}
	// A port that refuses everyone proves nothing by refusing an identity. So each must first answer the agent's own certificate.
	var controls []node.Finding
	ports := agentPorts(p)
	for _, port := range ports {
		r := row{agent.name, port.target, port.request}
		if err := port.try(ctx, agent); err != nil {
			controls = append(controls, r.unknown("see that Nomad runs, with TLS on this port", "the control failed: %v", err))
		} else {
			controls = append(controls, r.pass("answered (the control)"))
		}
	}

	own := gate{"gate", c.Gate.Listen.Local()}
	for _, id := range c.Identities {
		who, unreadable := asIdentity(p, id)
		if unreadable != nil {
			findings = append(findings, unreadable...)
			continue
		}
		routes := own.routes(ctx, who, id.Profile.Name.Role())
		findings = append(findings, routes...)
		for i, port := range ports {
			r := row{who.name, port.target, port.request}
			findings = append(findings, agentRefusal(r, port.try(ctx, who), controls[i].Result, routes[0].Result))
		}
	}
	nobody, _ := anonymous(c) // asAgent has read the same file
	return slices.Concat(findings, []node.Finding{own.refuses(ctx, agent), own.refuses(ctx, nobody)}, controls)
}

// A port is one of the agent's listeners. try returns nil if the agent answered at all.
type port struct {
	target, request string
	try             func(context.Context, caller) error
}

func agentPorts(p node.Plan) []port {
	ports := []port{{"agent HTTP", "GET " + agentRoute, func(ctx context.Context, who caller) error {
		_, err := who.request(ctx, network.TCP(p.Config().Agent.Address.String()), http.MethodGet, agentRoute)
		return err
	}}}
	if agent := p.Facts.Agent; agent.Server { // a client has no RPC port
		ports = append(ports, port{"agent RPC", "Status.Ping", func(ctx context.Context, who caller) error {
			return who.ping(ctx, agent.Local.RPC)
		}})
	}
	return ports
}

// agentRefusal rates err, the outcome of an identity's request to the agent. A refusal
// counts only if that port answered the control, and the gate accepted the same identity.
func agentRefusal(r row, err error, control, atGate node.Result) node.Finding {
	const fixOthers = "correct the other rows first"
	isRefused := (network.IsAlert(err) || network.IsGone(err)) && !errors.Is(err, syscall.ECONNREFUSED)
	switch {
	case err == nil:
		return r.leak("turn on verify_https_client and rpc in Nomad's tls block", "the agent answered")
	case control != node.Pass || !isRefused:
		return r.unknown(fixOthers, "%v", err)
	case atGate != node.Pass:
		// The agent also refuses an expired certificate, which says nothing about a valid one.
		return r.unknown(fixOthers, "refused, but the gate did not show that the identity is valid")
	}
	return r.pass(refusedInHandshake)
}

// ping calls Status.Ping on the RPC port, and returns nil if the agent sends any answer.
func (who caller) ping(ctx context.Context, at network.HostPort) error {
	deadline := time.Now().Add(who.timeout)
	plain, err := (&net.Dialer{Deadline: deadline}).DialContext(ctx, "tcp", at.String())
	if err != nil {
		return err
	}
	defer plain.Close()
	_ = plain.SetDeadline(deadline) // if that fails, so does the write
	if _, err := plain.Write([]byte{RPCModeTLS}); err != nil {
		return err
	}
	conn, err := network.Handshake(context.WithoutCancel(ctx), plain, protocol.AgentTLS(who.pair, who.roots, who.serverNames))
	if err != nil {
		return err
	}
	defer conn.Close()
	_, writeErr := conn.Write(append([]byte{rpcModeNomad}, pingCall...))
	if _, err := conn.Read(make([]byte, 512)); err != nil {
		return errors.Join(err, writeErr)
	}
	return nil
}
