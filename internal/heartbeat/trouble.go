package heartbeat

import (
	"cmp"
	"strings"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/internal/probe"
)

// A Trouble is why an agent is not healthy, or why its heartbeat cannot tell.
// Consul stores these values, so they must not change.
type Trouble string

// The troubles.
const (
	AgentDown      Trouble = "agent-down"
	AgentFrozen    Trouble = "agent-frozen"
	AgentExpired   Trouble = "agent-expired"
	NoLeader       Trouble = "no-leader"
	AgentUnhealthy Trouble = "agent-unhealthy"
	GateDown       Trouble = "gate-down"
	CannotTell     Trouble = "cannot-tell"
)

// findings are the results of the watcher's latest rounds.
type findings struct {
	life   life
	health map[nomad.Mode]probe.Result
	// greeting has the state from the last handshake with the agent, and the rest from the last that showed any.
	greeting probe.Greeting
	// onDisk is the life of the certificate that the gate shows, which is the one in the agent's files.
	onDisk        validity.Period
	renewerIsGone bool
}

// state returns whether the agent runs. While it has no service in Consul, only the handshake shows that.
func (f findings) state() probe.AgentState {
	if f.life.asked.IsZero() {
		return f.greeting.State
	}
	return f.life.state()
}

// isHealthy reports whether one mode of the agent is healthy, and whether that is known.
func (f findings) isHealthy(mode nomad.Mode) (healthy, known bool) {
	if f.state().IsDown() {
		return false, true
	}
	health, hasHealth := f.health[mode]
	return health.Outcome == probe.Healthy, hasHealth && f.life.answers && health.Outcome != probe.Unknown
}

// trouble returns the most telling Trouble with its words, or "" if there is none.
// problems say what keeps the heartbeat from watching the agent.
func (f findings) trouble(problems string) (trouble Trouble, words string) {
	switch f.state() {
	case probe.AgentExited:
		return AgentDown, ""
	case probe.AgentSilent:
		return AgentFrozen, ""
	case probe.AgentExpired:
		return AgentExpired, ""
	case probe.AgentRuns, probe.AgentUnknown:
	}
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		healthy, known := f.isHealthy(mode)
		health := f.health[mode]
		switch {
		case health.GateIsDown && !f.life.answers: // a gate that answers the other question is only slow
			return GateDown, ""
		case healthy || !known:
			continue
		case strings.Contains(health.Complaint, "leader"): // Nomad has several wordings, and no code
			return NoLeader, health.Complaint
		}
		return AgentUnhealthy, cmp.Or(health.Complaint, health.Cause)
	}
	if problems != "" {
		return CannotTell, strings.ReplaceAll(problems, RunVerify, "")
	}
	return "", ""
}
