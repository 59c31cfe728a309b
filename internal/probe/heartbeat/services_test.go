package heartbeat

import (
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWhichServicesAreTheAgents(t *testing.T) {
	o := Options{Node: "a", Checker: probe.Checker{Fallback: "127.0.0.1:4646"}}
	const configured, other = "_nomad-server-1", "_nomad-server-2"
	ports := map[string]int{configured: 4646, other: 5656, "_nomad-client-1": 4646, "_nomad-task-1": 4646, "healthcert-server-http-4646": 4646}
	dead := consul.Check{CheckID: TCPCheck.ID(configured), Status: consul.Critical}
	heldBy := func(node, id string) consul.Check {
		return consul.Check{CheckID: VerdictCheck.ID(id), Notes: ownerNote(node)}
	}
	for name, c := range map[string]struct {
		services []string
		checks   []consul.Check
		want     string
	}{
		"only those of the mode":           {[]string{configured, "_nomad-client-1", "_nomad-task-1"}, nil, configured},
		"one from our file":                {[]string{"healthcert-server-http-4646"}, nil, "healthcert-server-http-4646"},
		"not another agent's":              {[]string{configured, other}, nil, configured},
		"one at a new port":                {[]string{other}, nil, other},
		"a new one beside a dead leftover": {[]string{configured, other}, []consul.Check{dead}, configured + " " + other},
		"not another heartbeat's":          {[]string{configured, other}, []consul.Check{dead, heldBy("ab", other)}, configured},
		"ours back from another heartbeat": {[]string{configured}, []consul.Check{heldBy("b", configured)}, configured},
	} {
		services, checks := map[string]consul.Service{}, map[string]consul.Check{}
		for _, id := range c.services {
			services[id] = consul.Service{ID: id, Port: ports[id], Tags: []string{"http"}}
		}
		for _, check := range c.checks {
			checks[check.CheckID] = check
		}
		var got []string
		for _, s := range o.agentServices(nomad.Server, services, checks) {
			got = append(got, s.ID)
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}

func TestALeftoverIsNotKeptAliveByTheBindAddress(t *testing.T) {
	port := rig.Port(t)
	ln, err := net.Listen("tcp", rig.Loopback(port))
	rig.Must(t, err)
	defer ln.Close()
	o := Options{Checker: probe.Checker{Fallback: rig.Loopback(port)}}
	old, moved := consul.Service{Address: "127.0.0.9", Port: port}, consul.Service{Address: "127.0.0.1", Port: port}
	rig.Equal(t, o.withAddresses(old, []consul.Service{old}).reachableAt(), rig.Loopback(port)) // as behind NAT
	rig.Equal(t, o.withAddresses(old, []consul.Service{old, moved}).reachableAt(), "")
}

func TestWithoutAnAnswerOnlyTheRegisteredAddressCondemns(t *testing.T) {
	down := probe.Result{Outcome: probe.Unhealthy, Stage: probe.Connected}
	for _, c := range []struct {
		gate     probe.Result
		stalled  bool
		direct   probe.AgentState
		portOpen bool
		want     string // for the HTTP service, and for RPC
	}{
		{probe.Result{Outcome: probe.Healthy, Stage: probe.Answered}, false, probe.AgentRefuses, false, "healthy, healthy"},
		{down, false, probe.AgentMayBeWell, true, "cannot tell, cannot tell"},
		{down, false, probe.AgentSilent, true, "unhealthy, unhealthy"},
		{down, false, probe.AgentExpired, true, "unhealthy, unhealthy"},
		{down, false, probe.AgentRefuses, false, "unhealthy, unhealthy"},
		{down, false, probe.AgentRefuses, true, "unhealthy, cannot tell"},
		{down, true, probe.AgentMayBeWell, true, "unhealthy, unhealthy"},
		{probe.Result{Outcome: probe.Unknown}, false, probe.AgentMayBeWell, true, "cannot tell, cannot tell"},
		{probe.Result{Outcome: probe.Unknown}, false, probe.AgentSilent, true, "unhealthy, unhealthy"},
	} {
		seen := evidence{c.gate, c.stalled, map[string]probe.AgentState{"http": c.direct}}
		of := func(listener nomad.Listener) probe.Outcome {
			s := agentService{Service: consul.Service{ID: string(listener)}, listener: listener}
			return seen.verdict(s, func() bool { return c.portOpen }).Outcome
		}
		if got := fmt.Sprint(of(nomad.HTTP), ", ", of(nomad.RPC)); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
