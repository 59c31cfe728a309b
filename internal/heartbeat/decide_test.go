package heartbeat

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

// The IDs of the services in these tests.
const (
	httpID  = "_nomad-server-http"
	rpcID   = "_nomad-server-rpc"
	otherID = "_nomad-server-other"
)

// A scene is an observation that a row of the table changes.
type scene struct{ observation }

// atRest returns a healthy server at 10.0.0.1 with a wildcard bind, whose checks this run has registered.
func atRest() *scene {
	s := &scene{observation{
		now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), node: "a", modes: []nomad.Mode{nomad.Server},
		agent: Agent{
			Local:         nomad.Endpoints{HTTP: hostPort("127.0.0.1:4646"), RPC: hostPort("127.0.0.1:4647")},
			Advertised:    []network.HostPort{{Port: 4646}, {Port: 4647}},
			HostAddresses: []string{"127.0.0.1", "10.0.0.1", "fd00::1"},
		},
		local: consul.Registry{
			Services: map[string]consul.Service{consul.HeartbeatID("a"): {ID: consul.HeartbeatID("a")}},
			Checks:   map[string]consul.Check{},
		},
		sent:     map[string]sentCheck{},
		previous: memory{failingSince: map[string]time.Time{}},
	}}
	s.life = life{asked: s.now, answers: true}
	s.gateSays(probe.Healthy, probe.Answered, "127.0.0.1:4646")
	s.register(httpID, nomad.HTTP, "10.0.0.1:4646")
	s.register(rpcID, nomad.RPC, "10.0.0.1:4647")
	s.attach(httpID, "healthy: words", "10.0.0.1:4646")
	s.attach(rpcID, "healthy: the agent is running", "10.0.0.1:4647")
	return s
}

func hostPort(s string) network.HostPort {
	address, err := network.ParseHostPort(s)
	if err != nil {
		panic(err)
	}
	return address
}

func (s *scene) register(id string, listener nomad.Listener, address string) {
	at := hostPort(address)
	s.local.Services[id] = consul.Service{
		ID: id, Service: "nomad", Tags: []string{string(listener)}, Address: at.Host, Port: at.Port,
	}
}

// attach gives a service both checks, as if this run had registered them.
func (s *scene) attach(serviceID, output, dials string) {
	s.addCheck(consul.VerdictCheck.ID(serviceID), serviceID, "", output)
	s.addCheck(consul.TCPCheck.ID(serviceID), serviceID, dials, "")
}

func (s *scene) addCheck(id, serviceID, dials, output string) {
	text := consul.CheckNotes(s.node, s.now, dials)
	s.local.Checks[id] = consul.Check{
		CheckID: id, ServiceID: serviceID, Status: consul.Passing, Output: output, Notes: text,
	}
	s.sent[id] = sentCheck{notes: text, output: output, registered: s.now}
}

func (s *scene) edit(id string, change func(*consul.Check)) {
	check := s.local.Checks[id]
	change(&check)
	s.local.Checks[id] = check
}

func (s *scene) setStatus(id, status string) { s.edit(id, func(c *consul.Check) { c.Status = status }) }

func (s *scene) trial(address, status string) {
	id := consul.TrialID(httpID, address)
	s.local.Checks[id] = consul.Check{CheckID: id, ServiceID: consul.HeartbeatID(s.node), Status: status}
}

func (s *scene) gateSays(outcome probe.Outcome, stage probe.Stage, asked string) {
	s.health = map[nomad.Mode]probe.Result{nomad.Server: {Outcome: outcome, Stage: stage, Cause: "words", Agent: asked}}
}

// handshakes has the agent give no answer through the gate, and show this to the heartbeat itself.
func (s *scene) handshakes(atBind, elsewhere probe.AgentState) {
	s.life = life{asked: s.now, atBind: atBind, elsewhere: elsewhere}
}

// behindNAT has the agent advertise its HTTP listener at an address that is not this host's.
func (s *scene) behindNAT() {
	s.agent.Advertised = append(s.agent.Advertised, hostPort("203.0.113.9:4646"))
	s.register(httpID, nomad.HTTP, "203.0.113.9:4646")
	s.addCheck(consul.TCPCheck.ID(httpID), httpID, "127.0.0.1:4646", "")
}

func (s *scene) lacksTCPCheck() { delete(s.local.Checks, consul.TCPCheck.ID(httpID)) }

// describe returns a decision's writes in short, such as "verdict-http is critical; tcp-rpc dials 10.0.0.1:4647".
func describe(d decision) string {
	var parts []string
	for _, w := range d.writes {
		text := w.String()
		switch w := w.(type) {
		case registration:
			if w.check.TCP != "" {
				text = w.check.ID + " dials " + w.check.TCP
			}
			if isTrial := w.check.ServiceID == consul.HeartbeatID("a"); isTrial {
				text = "try " + w.check.TCP
			}
			if failures := w.check.FailuresBeforeCritical; failures > 0 {
				text += fmt.Sprintf(" %d times", failures)
			}
		case update:
			text = w.checkID + " is " + w.status
		}
		parts = append(parts, strings.NewReplacer(consul.CheckPrefix, "", "server-", "").Replace(text))
	}
	return strings.Join(parts, "; ")
}

// A rule is one row of the table. warns is a part of what the heartbeat's own service says, or "" if that passes.
type rule struct {
	name          string
	given         func(*scene)
	writes, warns string
}

func checkRules(t *testing.T, rules []rule) {
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			s := atRest()
			r.given(s)
			d := decide(s.observation)
			rig.Equal(t, describe(d), r.writes)
			warning := summary(append(d.problems, d.pending...))
			rig.Contains(t, warning, r.warns)
			rig.Equal(t, warning == "", r.warns == "")
		})
	}
}

const (
	bothCritical = "verdict-http is critical; verdict-rpc is critical"
	bothPassing  = "verdict-http is passing; verdict-rpc is passing"
)

func TestTheVerdict(t *testing.T) {
	frozen := func(s *scene) { s.handshakes(probe.AgentSilent, probe.AgentSilent) }
	gateIsDead := func(s *scene) {
		s.gateSays(probe.Unknown, probe.Unconnected, "")
		s.handshakes(probe.AgentRuns, probe.AgentRuns)
	}
	outFor := func(s *scene, state probe.AgentState, d time.Duration) {
		s.handshakes(state, state)
		for id, at := range map[string]string{httpID: "10.0.0.1:4646", rpcID: "10.0.0.1:4647"} {
			s.addCheck(consul.VerdictCheck.ID(id), id, "", fmt.Sprintf("unhealthy: the agent at %s %s", at, state))
			s.setStatus(consul.VerdictCheck.ID(id), consul.Critical)
		}
		s.now = s.now.Add(d)
	}
	checkRules(t, []rule{
		{"nothing is written at rest", func(*scene) {}, "", ""},
		{"nor if Consul discards the checks' output", func(s *scene) {
			s.edit(consul.VerdictCheck.ID(httpID), func(c *consul.Check) { c.Output = "" })
		}, "", ""},
		{"nothing is written before the first answer", func(s *scene) { s.life, s.health = life{}, nil },
			"", "waiting"},
		{"an agent with no leader leaves http and stays in rpc", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Answered, "127.0.0.1:4646")
		}, "verdict-http is critical", ""},
		{"so does one that runs and says nothing of its health", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Connected, "127.0.0.1:4646")
		}, "verdict-http is critical", ""},
		{"a frozen agent leaves, while its health request still waits", frozen, bothCritical, ""},
		{"so does one with an expired certificate", func(s *scene) {
			s.handshakes(probe.AgentExpired, probe.AgentExpired)
		}, bothCritical, ""},
		{"a dead gate cannot tell, and that passes", gateIsDead, bothPassing, "words"},
		{"a dead gate does not hide a frozen agent", func(s *scene) { gateIsDead(s); frozen(s) }, bothCritical, ""},
		{"a gate that misses a running agent cannot tell", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Connected, "127.0.0.1:4646")
			s.handshakes(probe.AgentRuns, probe.AgentUnknown)
		}, bothPassing, "is running, but the gate says"},
		{"a neighbour's answer does not count", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Answered, "10.0.0.2:4646")
			s.handshakes(probe.AgentRuns, probe.AgentRuns)
		}, bothPassing, "the gate asks 10.0.0.2:4646"},
		{"nor does that of another port", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Answered, "127.0.0.1:5656")
			s.handshakes(probe.AgentRuns, probe.AgentRuns)
		}, bothPassing, "the gate asks 127.0.0.1:5656"},
		{"nor that of a gate which names no address", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Answered, "")
			s.handshakes(probe.AgentRuns, probe.AgentRuns)
		}, bothPassing, "restart healthgate"},
		{"an answer from any address of a wildcard bind counts", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Answered, "[FD00:0::1]:4646")
		}, "verdict-http is critical", ""},
		{"a forwarder that shows no certificate is no sign of life", func(s *scene) {
			s.handshakes(probe.AgentExited, probe.AgentUnknown)
		}, bothCritical, ""},
		{"a certificate at another address of this host is one", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Connected, "127.0.0.1:4646")
			s.handshakes(probe.AgentExited, probe.AgentRuns)
		}, bothPassing, "is running, but"},
		{"a refusal that the gate got counts for nothing while the agent answers", func(s *scene) {
			s.gateSays(probe.Unhealthy, probe.Unconnected, "127.0.0.1:4646")
		}, "", "waiting"},
		{"an open rpc port stays while the http port is closed", func(s *scene) {
			s.handshakes(probe.AgentExited, probe.AgentExited)
			s.life.open = []nomad.Listener{nomad.RPC}
		}, "verdict-http is critical; verdict-rpc is passing", "rpc port is open"},
		{"a failing agent stays for its grace", func(s *scene) {
			frozen(s)
			s.grace = map[nomad.Mode]time.Duration{nomad.Server: 20 * time.Second}
			s.previous.failingSince[consul.VerdictCheck.ID(httpID)] = s.now.Add(-19 * time.Second)
			s.previous.failingSince[consul.VerdictCheck.ID(rpcID)] = s.now.Add(-20 * time.Second)
		}, "verdict-http is passing; verdict-rpc is critical", ""},
		{"Consul is kept from dropping a frozen agent", func(s *scene) { outFor(s, probe.AgentSilent, 21*time.Second) },
			"register verdict-http; verdict-http is critical; register verdict-rpc; verdict-rpc is critical", ""},
		{"but not at every beat", func(s *scene) { outFor(s, probe.AgentSilent, 19*time.Second) }, "", ""},
		{"Consul may drop a killed one", func(s *scene) { outFor(s, probe.AgentExited, 21*time.Second) }, "", ""},
		{"the check of consul-ttl gives way to the verdict", func(s *scene) {
			delete(s.local.Checks, consul.VerdictCheck.ID(httpID))
			s.addCheck(consul.TTLCheck.ID(httpID), httpID, "", "")
		}, "register verdict-http; verdict-http is passing; remove ttl-http", ""},
		{"after a restart or a new token, each check is registered again", func(s *scene) { clear(s.sent) },
			"register verdict-http; verdict-http is passing; register verdict-rpc; verdict-rpc is passing; " +
				"tcp-http dials 10.0.0.1:4646; tcp-rpc dials 10.0.0.1:4647", ""},
	})
}

func TestTheTCPCheck(t *testing.T) {
	failingFor := func(s *scene, d time.Duration) {
		s.setStatus(consul.TCPCheck.ID(httpID), consul.Critical)
		s.previous.failingSince[consul.TCPCheck.ID(httpID)] = s.now.Add(-d)
	}
	checkRules(t, []rule{
		{"it starts on trial", (*scene).lacksTCPCheck, "try 10.0.0.1:4646; try 127.0.0.1:4646", "no TCP check yet"},
		{"it moves to Nomad's service once it has passed", func(s *scene) {
			s.lacksTCPCheck()
			s.trial("10.0.0.1:4646", consul.Passing)
		}, "tcp-http dials 10.0.0.1:4646; remove trial-http-10.0.0.1:4646", ""},
		{"the second address waits for the first one's result", func(s *scene) {
			s.lacksTCPCheck()
			s.trial("10.0.0.1:4646", consul.Warning)
			s.trial("127.0.0.1:4646", consul.Passing)
		}, "", "no TCP check yet"},
		{"and is taken if the first fails", func(s *scene) {
			s.lacksTCPCheck()
			s.trial("10.0.0.1:4646", consul.Critical)
			s.trial("127.0.0.1:4646", consul.Passing)
		}, "tcp-http dials 127.0.0.1:4646; remove trial-http-10.0.0.1:4646; remove trial-http-127.0.0.1:4646", ""},
		{"there is none if every trial fails", func(s *scene) {
			s.lacksTCPCheck()
			s.trial("10.0.0.1:4646", consul.Critical)
			s.trial("127.0.0.1:4646", consul.Critical)
		}, "", "Consul cannot connect to 10.0.0.1:4646 or 127.0.0.1:4646"},
		{"nor without a service of our own to try it on", func(s *scene) {
			s.lacksTCPCheck()
			delete(s.local.Services, consul.HeartbeatID("a"))
		}, "", "no TCP check yet"},
		{"the bind address comes before one that may be a forwarder", func(s *scene) {
			s.behindNAT()
			s.lacksTCPCheck()
		}, "try 127.0.0.1:4646; try 203.0.113.9:4646", "no TCP check yet"},
		{"a Consul on another host never dials its own loopback", func(s *scene) {
			s.behindNAT()
			s.lacksTCPCheck()
			s.seenAs = "10.0.0.1"
		}, "try 10.0.0.1:4646; try 203.0.113.9:4646", "no TCP check yet"},
		{"not even if the agent is bound to loopback alone", func(s *scene) {
			s.behindNAT()
			s.lacksTCPCheck()
			s.seenAs, s.agent.Advertised = "10.0.0.1", s.agent.Advertised[1:]
		}, "try 203.0.113.9:4646", "no TCP check yet"},
		{"that of an earlier release stays while its address is on trial", func(s *scene) {
			s.addCheck(consul.TCPCheck.ID(httpID), httpID, "", "")
		}, "try 10.0.0.1:4646; try 127.0.0.1:4646", ""},
		{"it is taken off if it fails while the agent answers", func(s *scene) { failingFor(s, 2*time.Second) },
			"remove tcp-http", "has no TCP check"},
		{"but not just after the agent has come back", func(s *scene) { failingFor(s, time.Second) }, "", ""},
		{"nor for an answer from before the failure", func(s *scene) {
			failingFor(s, 2*time.Second)
			s.life.asked = s.now.Add(-3 * time.Second)
		}, "", ""},
		{"nor if the agent is dead", func(s *scene) {
			failingFor(s, time.Minute)
			s.handshakes(probe.AgentExited, probe.AgentExited)
		}, bothCritical, ""},
		{"it has the agent's grace", func(s *scene) {
			delete(s.sent, consul.TCPCheck.ID(httpID))
			s.grace = map[nomad.Mode]time.Duration{nomad.Server: 20 * time.Second}
		}, "tcp-http dials 10.0.0.1:4646 21 times", ""},
	})
}

func TestWhoseServicesTheyAre(t *testing.T) {
	const adopted = "register verdict-other; verdict-other is passing; try "
	storedFlags := func(s *scene) { s.agent.Advertised = nil }
	checkRules(t, []rule{
		{"a neighbour's service with the same port is left alone", func(s *scene) {
			s.register(otherID, nomad.HTTP, "10.0.0.2:4646")
		}, "", ""},
		{"so is one on this host with another port, while our agent is dead", func(s *scene) {
			s.register(otherID, nomad.HTTP, "10.0.0.1:5656")
			s.handshakes(probe.AgentExited, probe.AgentExited)
		}, bothCritical, ""},
		{"and a job's", func(s *scene) { s.register(consul.JobPrefix+"1", nomad.HTTP, "10.0.0.1:4646") }, "", ""},
		{"a new address of this host is followed under a wildcard bind", func(s *scene) {
			s.register(otherID, nomad.HTTP, "[FD00:0::1]:4646")
		}, adopted + "[FD00:0::1]:4646; try 127.0.0.1:4646", "no TCP check yet"},
		{"but not under any other", func(s *scene) {
			s.agent.Advertised[0].Host = "10.0.0.1"
			s.register(otherID, nomad.HTTP, "[FD00:0::1]:4646")
		}, "", ""},
		{"a leftover loses the verdict and keeps the TCP check", func(s *scene) {
			s.register(otherID, nomad.HTTP, "10.0.0.7:4646")
			s.attach(otherID, "", "10.0.0.7:4646")
		}, "remove verdict-other", ""},
		{"whose check the bind address must not keep passing", func(s *scene) {
			s.register(otherID, nomad.HTTP, "203.0.113.7:4646")
			s.attach(otherID, "", "127.0.0.1:4646")
		}, "tcp-other dials 203.0.113.7:4646; remove verdict-other", ""},
		{"a leftover with no TCP check gets one, and until then keeps a critical verdict", func(s *scene) {
			s.register(otherID, nomad.HTTP, "10.0.0.7:4646")
			s.addCheck(consul.VerdictCheck.ID(otherID), otherID, "", "")
			s.setStatus(consul.VerdictCheck.ID(otherID), consul.Critical)
			s.previous.own = map[string]bool{otherID: true}
		}, "tcp-other dials 10.0.0.7:4646", ""},
		{"another heartbeat's checks are left alone", func(s *scene) {
			s.node = "b"
			s.register(otherID, nomad.HTTP, "10.0.0.2:4646")
			s.attach(otherID, "", "127.0.0.1:4646")
			s.node = "a"
		}, "", ""},
		{"with no service of its own, the heartbeat cannot tell", func(s *scene) {
			s.agent.HostAddresses = []string{"10.0.0.2"}
		}, "remove verdict-http; remove verdict-rpc", "none of Nomad's own services"},
		{"the service of the node's former name goes once that has lapsed", func(s *scene) {
			s.previous.formerNames = map[string]time.Time{"old": s.now, "running": s.now}
			s.local.Checks[consul.HeartbeatID("old")] = consul.Check{Status: consul.Critical}
			s.local.Checks[consul.HeartbeatID("running")] = consul.Check{Status: consul.Warning}
		}, "remove the service heartbeat-old", ""},
		{"but not that of a neighbour, which once had a verdict here and ran on", func(s *scene) {
			s.previous.formerNames = map[string]time.Time{"b": s.now.Add(-time.Hour)}
			s.local.Checks[consul.HeartbeatID("b")] = consul.Check{Status: consul.Critical}
		}, "", ""},
		{"one service that has moved is missed", func(s *scene) { s.register(rpcID, nomad.RPC, "10.0.0.1:5657") },
			"remove verdict-rpc", "no rpc service at this agent's address"},

		{"with no advertised address, a service that has our checks stays ours", func(s *scene) {
			s.behindNAT()
			storedFlags(s)
		}, "", ""},
		{"also when Nomad has registered it again", func(s *scene) {
			s.behindNAT()
			storedFlags(s)
			s.previous.own = map[string]bool{httpID: true}
			delete(s.local.Checks, consul.VerdictCheck.ID(httpID))
		}, "register verdict-http; verdict-http is passing", ""},
		{"one at which the agent listens is ours, as after a reboot", func(s *scene) {
			storedFlags(s)
			delete(s.local.Checks, consul.VerdictCheck.ID(httpID))
		}, "register verdict-http; verdict-http is passing", ""},
		{"and then a neighbour's is not, whatever checks it has", func(s *scene) {
			storedFlags(s)
			s.register(otherID, nomad.HTTP, "10.0.0.2:4646")
			s.attach(otherID, "", "10.0.0.2:4646")
		}, "remove verdict-other", ""},
		{"nor is one on this host, beside ours at the very bind address", func(s *scene) {
			storedFlags(s)
			s.register(httpID, nomad.HTTP, "127.0.0.1:4646")
			s.addCheck(consul.TCPCheck.ID(httpID), httpID, "127.0.0.1:4646", "")
			s.register(otherID, nomad.HTTP, "10.0.0.1:4646")
		}, "", ""},
		{"with no port either, one of two on this host is not guessed", func(s *scene) {
			storedFlags(s)
			s.agent.Local.RPC = network.HostPort{}
			s.register(otherID, nomad.RPC, "10.0.0.1:5657")
		}, "", ""},
	})
}
