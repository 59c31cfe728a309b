package heartbeat

import (
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// life is what one round has learnt about whether the agent runs.
type life struct {
	// asked is when the round began, and zero before the first.
	asked time.Time
	// answers is true if the agent itself answered through the gate. The other fields matter only if it did not.
	answers bool
	// atBind and atRegistered are what a handshake showed at those addresses of the HTTP listener.
	atBind, atRegistered probe.AgentState
	// open are the other listeners that accept connections while the HTTP listener refuses them.
	open []nomad.Listener
}

// state sums the signs up. The registered address can only speak for the agent, and only with a certificate:
// behind NAT this host may not reach it, and a forwarder accepts connections whether or not the agent runs.
func (l life) state() probe.AgentState {
	if l.answers || l.atRegistered == probe.AgentRuns {
		return probe.AgentRuns
	}
	return l.atBind
}

// verdictOn judges one of the agent's services. It reports false while the first answers are still on their way.
// Servers with no leader must find each other, so rpc and serf ask only whether the agent runs.
func (o observation) verdictOn(s agentService, own []agentService) (verdict probe.Result, known bool) {
	state, at := o.life.state(), o.agent.registered(s)
	health, hasHealth := o.health[s.mode]
	switch {
	case o.life.asked.IsZero():
		return verdict, false
	case state == probe.AgentRefuses && slices.Contains(o.life.open, s.listener):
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
		const format = `the agent at %s %s, but the gate says that %s; run "healthcert verify"`
		return probe.Resultf(probe.Unknown, format, at, state, health.Cause), true
	case !o.agent.isReachedAt(health.Agent, own):
		const format = `the gate asks %s, which is not the agent at %s; run "healthcert verify"`
		return probe.Resultf(probe.Unknown, format, health.Agent, at), true
	case s.listener != nomad.HTTP:
		return probe.Resultf(probe.Healthy, "the agent is running"), true
	}
	return health, true
}
