package probe_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// answering stands in for a gate, which cannot be made to give every answer at will.
func answering(result protocol.Result, status int) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set(protocol.ResultHeader, string(result))
		w.WriteHeader(status)
		fmt.Fprintln(w, "asked", r.RequestURI)
	}
}

func TestGateAnswers(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	gate, identity := showing(ca.Agent(t, "client.global.nomad")), ca.Identity(t, rig.Name(t, "node-1", policy.Health))
	for _, c := range []struct {
		result     protocol.Result
		status     int
		want, live probe.Outcome
		cause      string
	}{
		{protocol.FromAgent, 200, probe.Healthy, probe.Healthy, "the agent answered 200 asked /v1/agent/health?type=client"},
		{protocol.FromAgent, 500, probe.Unhealthy, probe.Healthy, "the agent answered 500"},
		{protocol.FromAgent, 429, probe.Unknown, probe.Healthy, "the agent answered 429"},
		{protocol.AgentDown, 502, probe.Unhealthy, probe.Unhealthy, "asked"},
		{protocol.AgentTimeout, 504, probe.Unhealthy, probe.Unhealthy, "asked"},
		{protocol.GateError, 503, probe.Unknown, probe.Unknown, "asked"},
		{protocol.Refused, 403, probe.Unknown, probe.Unknown, "the gate refused the request"},
		{"", 200, probe.Unknown, probe.Unknown, "not a healthgate"},
	} {
		check := checker(t, "gate://"+serve(t, gate, answering(c.result, c.status))+"?type=client", files(ca, identity))
		expect(t, check.Check(), c.want, c.cause)
		check.Liveness = true
		expect(t, check.Check(), c.live, strings.Replace(c.cause, "type=client", "type=none", 1))
	}
}

func TestGateTroubleIsNeverUnhealthy(t *testing.T) {
	t.Parallel()
	ca, name := rig.NewCA(t), rig.Name(t, "node-1", policy.Health)
	agent, healthy := ca.Agent(t, "server.global.nomad"), answering(protocol.FromAgent, 200)
	good, own := serve(t, showing(agent), healthy), files(ca, ca.Identity(t, name))
	strict := showing(agent)
	strict.ClientAuth, strict.ClientCAs = tls.RequireAndVerifyClientCert, ca.Pool()
	otherRegion := serve(t, showing(ca.Agent(t, "server.eu.nomad")), healthy)

	control := checker(t, "gate://"+good, own)
	expect(t, control.Check(), probe.Healthy)
	for _, c := range []struct {
		address string
		files   probe.Credentials
		cause   string
	}{
		{rig.Addr(t), own, "is down or cannot be reached"},
		{serve(t, nil, healthy), own, "plaintext port"},
		{serve(t, strict, healthy), own, "refused our certificate"},
		{otherRegion, own, `"server.eu.nomad"`},
		{serve(t, showing(rig.NewCA(t).Agent(t, "server.global.nomad")), healthy), own, "does not have the agent's certificate"},
		{good, probe.Credentials{}, "a gate needs --identity"},
		{good, files(ca, agent), "is not a confined identity"},
		{good, files(ca, ca.Identity(t, name, valid(-2*time.Hour, -time.Hour))), "healthcert renew --once"},
	} {
		check := checker(t, "gate://"+c.address, c.files)
		expect(t, check.Check(), probe.Unknown, c.cause)
	}

	check := checker(t, "gate://"+otherRegion, own)
	check.ServerName = "server.eu.nomad"
	expect(t, check.Check(), probe.Healthy)
	check = checker(t, "gate://"+serve(t, showing(agent), hang), own)
	check.Timeout = 50 * time.Millisecond
	expect(t, check.Check(), probe.Unknown, "did not answer within 50ms")
}
