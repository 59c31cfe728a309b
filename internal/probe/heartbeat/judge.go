package heartbeat

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// secondLook bounds what a judge does when the gate has no answer from the agent. With the
// interval and the gate's 6 s before it, a frozen agent is known within 10 s.
const secondLook = 3 * time.Second

// confirmAfter gives a leader the time to finish a reload.
const confirmAfter = 500 * time.Millisecond

// A judge asks the gate about one mode of the agent, again and again: about its health
// for the HTTP service, or about its liveness for the others. It runs apart from
// the beats, which would otherwise wait seconds for a server without a leader.
type judge struct {
	checker probe.Checker
	session *probe.Session
	// services are all those of the mode. A change is announced on wake.
	services atomic.Pointer[[]agentService]
	wake     chan struct{}
	latest   atomic.Pointer[finding]
}

// A finding is the end of one round of a judge's.
type finding struct {
	// verdicts are by service ID.
	verdicts map[string]probe.Result
	// answered is true if the agent itself answered through the gate.
	answered bool
	at       time.Time
}

func newJudge(checker probe.Checker, log *slog.Logger) *judge {
	checker.Fallback = "" // the judge does that itself, with the addresses in Consul
	j := &judge{checker: checker, session: probe.NewSession(checker, log), wake: make(chan struct{}, 1)}
	j.services.Store(new([]agentService))
	j.latest.Store(&finding{at: time.Now()})
	return j
}

// follow gives the judge the services to rule on.
func (j *judge) follow(services []agentService) {
	before := *j.services.Swap(&services)
	if !slices.EqualFunc(before, services, func(a, b agentService) bool { return a.ID == b.ID }) {
		nudge(j.wake)
	}
}

// run rules on the services for which wanted is true, and announces each new outcome on changed.
func (j *judge) run(ctx context.Context, interval time.Duration, wanted func(agentService) bool, changed chan<- struct{}) {
	defer j.session.Close()
	for ctx.Err() == nil {
		next, paused := daemon.NextTick(interval), daemon.WatchForPause()
		found := j.round(*j.services.Load(), wanted)
		if found.at = time.Now(); !paused() || found.answered {
			before := j.latest.Swap(&found)
			if !maps.EqualFunc(before.verdicts, found.verdicts, func(a, b probe.Result) bool { return a.Outcome == b.Outcome }) {
				nudge(changed)
			}
		}
		select {
		case <-ctx.Done():
		case <-next:
		case <-j.wake:
		}
	}
}

func (j *judge) round(services []agentService, wanted func(agentService) bool) finding {
	if !slices.ContainsFunc(services, wanted) {
		return finding{}
	}
	start := time.Now()
	seen := evidence{gate: j.session.Check()}
	if seen.gate.Stage < probe.Answered {
		seen = j.lookAgain(seen.gate, services)
	} else if seen.gate.Outcome == probe.Unhealthy && time.Since(start) < secondLook {
		seen.gate = j.confirm(seen.gate)
	}
	found := finding{verdicts: map[string]probe.Result{}, answered: seen.gate.Stage >= probe.Answered}
	for _, s := range services {
		if wanted(s) {
			found.verdicts[s.ID] = seen.verdict(s, func() bool { return s.reachableAt() != "" })
		}
	}
	return found
}

// confirm asks once more after a quick "unhealthy". A healthy follower says that once
// when its connection to the leader is closed, as by a reload of the leader's certificate.
func (j *judge) confirm(first probe.Result) probe.Result {
	time.Sleep(confirmAfter)
	brief := j.checker
	brief.Timeout = secondLook - confirmAfter
	if again := brief.Check(); again.Outcome == probe.Healthy {
		return again
	}
	return first
}

// evidence is all that one round has learnt.
type evidence struct {
	gate probe.Result
	// stalled is true of an agent that says it is alive, and twice said nothing about its health.
	stalled bool
	// direct is what a handshake showed of each HTTP service, by ID.
	direct map[string]probe.AgentState
}

// lookAgain gathers more evidence, since the gate may be broken or aimed at the wrong address.
func (j *judge) lookAgain(first probe.Result, services []agentService) evidence {
	seen := evidence{gate: first, direct: map[string]probe.AgentState{}}
	var mu sync.Mutex
	var looks sync.WaitGroup
	for _, s := range services {
		for _, address := range s.addresses() {
			if s.listener == nomad.HTTP {
				looks.Go(func() {
					state := probe.LookAtAgent(address, secondLook)
					mu.Lock()
					defer mu.Unlock()
					seen.direct[s.ID] = max(seen.direct[s.ID], state)
				})
			}
		}
	}
	// A follower's request hangs if its leader freezes. By now there is a new leader, or no quorum.
	if first.Outcome == probe.Unhealthy && !j.checker.Liveness {
		health := j.checker
		health.Timeout = secondLook
		liveness, alive := health, false
		liveness.Liveness = true
		looks.Go(func() { alive = liveness.Check().Outcome == probe.Healthy })
		start := time.Now()
		if again := health.Check(); again.Stage >= probe.Answered {
			seen.gate = again
		}
		timedOut := time.Since(start) >= secondLook
		looks.Wait()
		seen.stalled = alive && timedOut
	}
	looks.Wait()
	return seen
}

// verdict judges one service. Without an answer from the agent, it is unhealthy
// only if the address that Nomad registered shows that too.
func (e evidence) verdict(s agentService, portIsOpen func() bool) probe.Result {
	if e.gate.Stage >= probe.Answered {
		return e.gate
	} else if e.stalled {
		return probe.Resultf(probe.Unhealthy, "the agent is running, but %s", e.gate.Cause)
	}
	state := e.direct[s.ID]
	if s.listener != nomad.HTTP {
		// Only the HTTP port tells a frozen agent from a live one. It opens last and closes first.
		for _, ofHTTP := range e.direct {
			state = max(state, ofHTTP)
		}
		if state == probe.AgentRefuses && portIsOpen() {
			state = probe.AgentMayBeWell
		}
	}
	switch {
	case state != probe.AgentMayBeWell:
		return probe.Resultf(probe.Unhealthy, "the agent at %s %s, and %s", s.registered, state, e.gate.Cause)
	case e.gate.Outcome == probe.Unhealthy:
		return probe.Resultf(probe.Unknown, `the agent at %s is running, but the gate says that %s; run "healthcert verify"`, s.registered, e.gate.Cause)
	}
	return e.gate
}

// nudge wakes whoever waits on a channel with room for one.
func nudge(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
