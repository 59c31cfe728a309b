package heartbeat

import (
	"cmp"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/nomad"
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

// evidence holds the results of the watcher's latest rounds.
type evidence struct {
	life   life
	health map[nomad.Mode]probe.Result
	// greeting has the state from the last handshake with the agent, and the rest from the last that showed any.
	greeting      probe.Greeting
	renewerIsGone bool
}

// state returns whether the agent runs. While it has no service in Consul, only the handshake shows that.
func (f evidence) state() probe.AgentState {
	if f.life.asked.IsZero() {
		return f.greeting.State
	}
	return f.life.state()
}

// fileEnds returns when the certificate in the agent's file ends, or zero if the gate does not say.
func (f evidence) fileEnds() time.Time {
	return cmp.Or(f.health[nomad.Server].AgentFileEnds, f.health[nomad.Client].AgentFileEnds)
}

// isHealthy reports whether one mode of the agent is healthy, and whether that is known.
func (f evidence) isHealthy(mode nomad.Mode) (healthy, known bool) {
	if f.state().IsDown() {
		return false, true
	}
	health, hasHealth := f.health[mode]
	return health.Outcome == probe.Healthy, hasHealth && f.life.answers && health.Outcome != probe.Unknown
}

// trouble returns the most telling Trouble with its words, or "" if there is none.
// problems say what keeps the heartbeat from watching the agent.
func (f evidence) trouble(problems string) (trouble Trouble, words string) {
	problems = strings.ReplaceAll(problems, RunVerify, "")
	switch f.state() {
	case probe.AgentExited:
		return AgentDown, problems
	case probe.AgentSilent:
		return AgentFrozen, problems
	case probe.AgentExpired:
		return AgentExpired, problems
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
		case nomad.IsAboutLeader(health.Complaint):
			return NoLeader, health.Complaint
		}
		return AgentUnhealthy, cmp.Or(health.Complaint, health.Cause)
	}
	if problems != "" {
		return CannotTell, problems
	}
	return "", ""
}
