package heartbeat

import (
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// RunVerify ends a sentence about a fault that verify can explain.
const RunVerify = `; run "healthcert verify"`

// HasStopped is the reason that a heartbeat leaves in its checks when it stops.
const HasStopped = "the heartbeat has stopped"

// life is what one round has learnt about whether the agent runs.
type life struct {
	// asked is when the round began, and zero before the first.
	asked time.Time
	// answers is true if the agent itself answered through the gate. The other fields matter only if it did not.
	answers bool
	// atBind is what a handshake showed at the HTTP listener's bind address.
	atBind probe.AgentState
	// The fields below are set only if the bind address refuses connections.
	// elsewhere is what a handshake showed at this host's other addresses, to which the agent may have moved.
	elsewhere probe.AgentState
	// open are the agent's other listeners that accept connections.
	open []nomad.Listener
}

// state combines the findings. Another address counts only if it shows a
// certificate, since a forwarder accepts connections whether or not the agent runs.
func (l life) state() probe.AgentState {
	if l.answers || l.elsewhere == probe.AgentRuns {
		return probe.AgentRuns
	}
	return l.atBind
}

// verdictOn returns the verdict for one of the agent's services, or false while an answer is still on its way.
// Servers with no leader must find each other, so rpc and serf ask only whether the agent runs.
func (o observation) verdictOn(s agentService, own []agentService) (verdict probe.Result, known bool) {
	state, at := o.life.state(), s.address()
	health, hasHealth := o.health[s.mode]
	switch {
	case o.life.asked.IsZero():
		return verdict, false
	case state == probe.AgentExited && slices.Contains(o.life.open, s.listener):
		return probe.Resultf(probe.Unknown, "the agent's %s port is open, but not its http port", s.listener), true
	case state.IsDown():
		return probe.Resultf(probe.Unhealthy, "the agent at %s %s", at, state), true
	case o.life.answers && s.listener != nomad.HTTP:
		return probe.Resultf(probe.Healthy, "the agent is running"), true
	case !hasHealth:
		return verdict, false
	case health.Outcome == probe.Unknown:
		return health, true
	case health.Agent == "":
		return probe.Resultf(probe.Unknown, "the gate does not say which agent it asks; restart healthgate"), true
	case health.Stage < probe.Answered && !o.life.answers:
		const format = "the agent at %s %s, but the gate says that %s" + RunVerify
		return probe.Resultf(probe.Unknown, format, at, state, health.Cause), true
	case health.Stage == probe.Unconnected: // the gate has just lost or found the agent, so one finding is out of date
		return verdict, false
	case !o.agent.isReachedAt(health.Agent, own):
		const format = "the gate asks %s, which is not the agent at %s" + RunVerify
		return probe.Resultf(probe.Unknown, format, health.Agent, at), true
	case s.listener != nomad.HTTP:
		return probe.Resultf(probe.Healthy, "the agent is running"), true
	}
	return health, true
}
