package heartbeat

import (
	"context"
	"log/slog"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

const (
	// slowAnswer is how long a question waits before others are asked beside it.
	slowAnswer = time.Second
	// silenceLimit is how long a handshake waits, so that an agent which answers within 5 s stays.
	silenceLimit = 5250 * time.Millisecond
	// briefWait is for an answer that comes at once or not at all.
	briefWait = 500 * time.Millisecond
	// unhealthyFor is how long an agent must say "unhealthy". A follower says so for a moment when its leader
	// reloads or dies.
	unhealthyFor = 3 * time.Second
	// electionTime is how much longer than the timeout a health request may go unanswered.
	// A follower's request hangs if its leader freezes, and a later one gets through to the new leader.
	electionTime = 2 * time.Second
)

// askHealth returns the agent's health. Unless the agent was unhealthy already, it gets some time to recover.
// In that time, and while a request is waiting, the question is repeated, and any "healthy" ends the round.
func askHealth(gate *asker, wasUnhealthy bool) probe.Result {
	start, paused := time.Now(), sync.OnceValue(daemon.WatchForPause())
	defer paused()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	first, repeats := make(chan probe.Result), make(chan probe.Result)
	go gate.ask(ctx, first)

	result := probe.Resultf(probe.Unknown, "the check through the gate is stuck")
	giveUp := time.After(gate.checker.Timeout + electionTime)
	for again := time.Tick(slowAnswer); ; {
		select {
		case result = <-first:
			isDown := result.Stage < probe.Answered && time.Since(start) < slowAnswer
			if result.Outcome != probe.Unhealthy || wasUnhealthy || isDown {
				return result
			} else if result.Stage >= probe.Answered {
				giveUp = time.After(unhealthyFor - time.Since(start))
			}
		case <-again:
			go gate.ask(ctx, repeats)
		case repeat := <-repeats:
			if repeat.Outcome == probe.Healthy {
				return repeat
			}
		case <-giveUp:
			if paused() {
				return probe.Resultf(probe.Unknown, "healthprobe itself was paused")
			}
			return result
		}
	}
}

// askLife asks the agent through the gate whether it runs. If that fails or is slow, it also tries the agent itself.
func askLife(gate *asker, target watched) life {
	asked := time.Now()
	// An operator who gives the gate more time has a slow agent.
	ctx, cancel := context.WithTimeout(context.Background(), slowAnswer+max(silenceLimit, gate.checker.Timeout*3/4))
	defer cancel()
	reply, direct := make(chan probe.Result), make(chan life, 1)
	go gate.ask(ctx, reply)
	startHandshakes := sync.OnceFunc(func() { go func() { direct <- shakeHands(ctx, target) }() })

	found, hasReplied := life{}, false
	var end <-chan time.Time
	for slow := time.After(slowAnswer); ; {
		select {
		case result := <-reply:
			if result.Stage >= probe.Answered && target.agent.isReachedAt(result.Agent, target.own) {
				return life{asked: asked, answers: true}
			}
			hasReplied = true
			startHandshakes()
		case <-slow:
			startHandshakes()
		case found = <-direct:
			found.asked = asked
			if hasReplied || found.state().IsDown() {
				return found
			}
			end = time.After(briefWait) // an agent that has just woken is about to answer the gate too
		case <-end:
			return found
		}
	}
}

// shakeHands tries the agent's HTTP listener at its bind address and its registered address.
func shakeHands(ctx context.Context, target watched) (found life) {
	agent, http := target.agent, agentService{listener: nomad.HTTP}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// If the agent's HTTP port has changed, only its other services are left.
	i := slices.IndexFunc(target.own, func(s agentService) bool { return s.listener == nomad.HTTP })
	if i >= 0 {
		http = target.own[i]
	}
	bound, isKnown := agent.bindAddress(http)
	atRegistered := make(chan probe.AgentState, 1)
	if registered := agent.registered(http); i >= 0 && !registered.Equal(bound) {
		go func() { atRegistered <- probe.Handshake(ctx, registered.String()) }()
	} else {
		atRegistered <- probe.AgentUnknown
	}
	if isKnown && bound.Port != 0 {
		found.atBind = probe.Handshake(ctx, bound.String())
	}
	if found.atBind == probe.AgentRuns {
		return found
	}
	select {
	case found.atRegistered = <-atRegistered:
	case <-time.After(briefWait):
	}
	// The HTTP listener opens last and closes first.
	for _, s := range target.own {
		at, isKnown := agent.bindAddress(s)
		if found.state() == probe.AgentRefuses && s.listener != nomad.HTTP && isKnown && accepts(at.String()) {
			found.open = append(found.open, s.listener)
		}
	}
	return found
}

func accepts(address string) bool {
	conn, err := net.DialTimeout("tcp", address, briefWait)
	return err == nil && conn.Close() == nil
}

// An asker puts one question to the gate, several times at once if need be.
type asker struct {
	checker probe.Checker
	// idle holds the kept-alive session while no question is using it.
	idle chan *probe.Session
}

func newAsker(checker probe.Checker, log *slog.Logger) *asker {
	a := &asker{checker, make(chan *probe.Session, 1)}
	a.idle <- probe.NewSession(checker, log)
	return a
}

// ask asks once, and sends the result to reply unless ctx ends first.
func (a *asker) ask(ctx context.Context, reply chan<- probe.Result) {
	var result probe.Result
	select {
	case session := <-a.idle:
		result = session.Check()
		a.idle <- session
	default:
		result = a.checker.Check()
	}
	if !a.checker.Target.IsGate() {
		result.Agent = a.checker.Target.String()
	}
	select {
	case reply <- result:
	case <-ctx.Done():
	}
}
