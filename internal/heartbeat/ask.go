package heartbeat

import (
	"context"
	"log/slog"
	"net"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

const (
	// slowAnswer is how long a request may go unanswered before other requests are started alongside it.
	slowAnswer = time.Second
	// silenceLimit is how long a handshake waits, so that an agent which answers within 5 s stays in DNS.
	silenceLimit = 5250 * time.Millisecond
	// briefWait is for an answer that comes at once or not at all.
	briefWait = 500 * time.Millisecond
	// unhealthyFor is how long an agent must keep saying "unhealthy" before that counts.
	// A follower says so for a moment when its leader reloads or dies.
	unhealthyFor = 3 * time.Second
	// electionTime is how much longer than the timeout a health request may go unanswered.
	// A follower's request hangs if its leader freezes, and a later one gets through to the new leader.
	electionTime = 2 * time.Second
)

// askHealth returns the agent's health. An agent that was not unhealthy already gets some time to recover.
// During that time, and while a request is unanswered, askHealth repeats the request. Any "healthy" ends the round.
func askHealth(gate *asker, wasUnhealthy bool) probe.Result {
	start := time.Now()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	first, repeats := make(chan probe.Result), make(chan probe.Result)
	go gate.ask(ctx, first)

	result := probe.Resultf(probe.Unknown, "the check through the gate is stuck")
	giveUp := time.After(gate.checker.Timeout + electionTime)
	again := time.Tick(slowAnswer)
	for {
		select {
		case result = <-first:
			mayRecover := result.Outcome == probe.Unhealthy && result.Stage != probe.Unconnected && !wasUnhealthy
			if !mayRecover {
				return result
			}
			if result.Stage >= probe.Answered {
				giveUp = time.After(unhealthyFor - time.Since(start))
			}
		case <-again:
			go gate.ask(ctx, repeats)
		case repeat := <-repeats:
			if repeat.Outcome == probe.Healthy {
				return repeat
			}
		case <-giveUp:
			return result
		}
	}
}

// askLife asks the agent through the gate whether it runs.
// If that fails or is slow, askLife also connects to the agent directly.
func askLife(gate *asker, t target) life {
	asked := time.Now()
	// An operator who gives the gate more time has a slow agent, so the handshake gets as much more.
	extra := max(gate.checker.Timeout-probe.DefaultTimeout, 0)
	ctx, cancel := context.WithTimeout(context.Background(), slowAnswer+silenceLimit+extra)
	defer cancel()
	reply, direct := make(chan probe.Result), make(chan life, 1)
	go gate.ask(ctx, reply)
	startHandshakes := sync.OnceFunc(func() {
		go func() { direct <- probeListeners(ctx, t) }()
	})

	var found life
	hasReplied := false
	var end <-chan time.Time
	slow := time.After(slowAnswer)
	for {
		select {
		case result := <-reply:
			if result.Stage >= probe.Answered && t.agent.isReachedAt(result.Agent, t.own) {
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

// probeListeners tries the agent's HTTP listener at its bind address. If that refuses, our flags may be out of
// date, so it also tries this host's other addresses. It tries no other host, since a load balancer there may lead
// to another agent.
func probeListeners(ctx context.Context, t target) (found life) {
	httpService := t.httpService()
	bound, isKnown := t.agent.bindAddress(httpService)
	if !isKnown {
		return found
	}
	found.atBind = probe.Handshake(ctx, bound.String()).State
	if found.atBind != probe.AgentExited {
		return found
	}

	try := func(ctx context.Context, at network.HostPort) {
		if found.elsewhere != probe.AgentRuns {
			found.elsewhere = probe.Handshake(ctx, at.String()).State
		}
	}
	for _, at := range t.agent.otherBinds(bound) {
		try(ctx, at)
	}
	if t.agent.isOnThisHost(httpService.Address) {
		brief, cancel := context.WithTimeout(ctx, briefWait) // a forwarder may hold the connection
		defer cancel()
		try(brief, httpService.address())
	}
	// An agent opens its HTTP listener last and closes it first, so the other listeners may be open.
	for _, s := range t.own {
		at, isKnown := t.agent.bindAddress(s)
		if isKnown && s.listener != nomad.HTTP && accepts(at.String()) {
			found.open = append(found.open, s.listener)
		}
	}
	// An address that the host has just lost takes seconds to fail, and the agent may have started meanwhile.
	brief, cancel := context.WithTimeout(context.WithoutCancel(ctx), briefWait)
	defer cancel()
	if probe.Handshake(brief, bound.String()).State == probe.AgentRuns {
		return life{atBind: probe.AgentRuns}
	}
	return found
}

// accepts reports whether an address takes a TCP connection.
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
