package check

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad"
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

// Confinement checks that each identity gets its own route through
// the gate, and nothing else from the gate or the agent.
func Confinement(ctx context.Context, p node.Plan) (findings []node.Finding) {
	c := p.Config()
	if !c.HasAgent() {
		return nil
	}
	agent, err := asAgent(c)
	if err != nil {
		fix := "run this as root, and check the agent block of " + c.Path
		return one(ask(toDisk, "read the agent's TLS files").unknown(fix,
			"verify needs the agent's certificate as its control: %v", err))
	}
	ports := agentPorts(p)
	// A frozen agent makes each control wait, and the gate too. So they all wait at the same time.
	controls := make([]node.Finding, len(ports))
	var controlling sync.WaitGroup
	for i, port := range ports {
		controlling.Go(func() {
			err := port.try(ctx, agent)
			if network.IsTimeout(err) { // each identity would wait as long, and prove nothing
				ports[i].try = func(context.Context, caller) error { return err }
			}
			controls[i] = port.control(agent, err)
		})
	}

	ownGate := gate{toGate, c.Gate.Listen.Local()}
	for _, id := range c.Identities {
		who, err := asIdentity(c, id)
		if err != nil {
			findings = append(findings, unreadableIdentity(p, id, err))
			continue
		}
		routes := ownGate.routes(ctx, who, id.Profile.Name.Role())
		findings = append(findings, routes...)
		ownRoute := routes[0]
		controlling.Wait()
		for i, port := range ports {
			findings = append(findings, port.rate(who, port.try(ctx, who), controls[i].Result, ownRoute.Result))
		}
	}
	controlling.Wait()
	nobody, _ := anonymous(c) // asAgent has read the same file
	findings = append(findings, ownGate.refuses(ctx, agent), ownGate.refuses(ctx, nobody))
	return append(findings, controls...)
}

// An agentPort is one of the agent's listeners.
type agentPort struct {
	target  target
	request string
	// try makes the request, and returns nil if the agent gave any answer.
	try func(context.Context, caller) error
	// mayAnswer is true if the port need not refuse an identity yet. Otherwise leakRemedy makes it refuse.
	mayAnswer  bool
	leakRemedy string
}

func agentPorts(p node.Plan) []agentPort {
	tryHTTP := func(ctx context.Context, who caller) error {
		_, err := who.request(ctx, network.TCP(p.Config().Agent.Address.String()), http.MethodGet, agentRoute)
		return err
	}
	tryRPC := func(ctx context.Context, who caller) error { return who.ping(ctx, p.Facts.Agent.Local.RPC) }

	ports := []agentPort{{
		target: toAgentHTTP, request: "GET " + agentRoute, try: tryHTTP,
		mayAnswer: p.IsStaged() && p.Facts.RunsWithVerify() != nomad.On, leakRemedy: openPortRemedy(p),
	}}
	if p.Facts.Agent.Server { // a client has no RPC port
		ports = append(ports, agentPort{
			target: toAgentRPC, request: "Status.Ping", try: tryRPC,
			leakRemedy: "turn on rpc and verify_server_hostname in Nomad's tls block, and restart Nomad",
		})
	}
	return ports
}

// control rates err, the outcome of a request with the agent's own certificate, which the port must answer.
// A port that refuses everyone proves nothing by refusing an identity.
func (port agentPort) control(agent caller, err error) node.Finding {
	r := agent.ask(port.target, port.request)
	if err != nil {
		return r.unknown("see that Nomad runs, with TLS on this port", "the control failed: %v", err)
	}
	return r.pass("answered (the control)")
}

// rate rates err, the outcome of an identity's request to the agent. A refusal
// counts only if that port answered the control, and the gate accepted the same identity.
func (port agentPort) rate(who caller, err error, control, atGate node.Result) node.Finding {
	const fixOthers = "correct the other rows first"
	r := who.ask(port.target, port.request)
	isRefused := (network.IsAlert(err) || network.IsGone(err)) && !errors.Is(err, syscall.ECONNREFUSED)
	switch {
	case err == nil && port.mayAnswer:
		return r.skip("the agent answered, as it does anyone while the node is staged")
	case err == nil:
		return r.leak(port.leakRemedy, "the agent answered")
	case control != node.Pass:
		return effect(r.unknown(fixOthers, "%v", err))
	case !isRefused:
		return r.unknown(nomadLog, "%v", err)
	case atGate.IsProblem():
		// The agent also refuses an expired certificate, which says nothing about a valid one.
		return effect(r.unknown(fixOthers, "refused, but the gate did not show that the identity is valid"))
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
	_ = plain.SetDeadline(deadline) // if this fails, so does the write
	if _, err := plain.Write([]byte{RPCModeTLS}); err != nil {
		return err
	}
	conn, err := network.Handshake(context.WithoutCancel(ctx), plain, who.tlsConfig())
	if err != nil {
		return err
	}
	defer conn.Close()
	_, writeErr := conn.Write(append([]byte{rpcModeNomad}, pingCall...))
	firstByte := make([]byte, 1)
	if _, err := conn.Read(firstByte); err != nil {
		return errors.Join(err, writeErr)
	}
	return nil
}
