package heartbeat

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/probe"
)

// A target is the agent with the services that it has in Consul now.
type target struct {
	agent Agent
	own   []agentService
}

// httpService returns the service of the agent's HTTP listener. If there is none,
// as after a change of that port, the result has no address.
func (t target) httpService() agentService {
	if i := slices.IndexFunc(t.own, func(s agentService) bool { return s.listener == nomad.HTTP }); i >= 0 {
		return t.own[i]
	}
	return agentService{listener: nomad.HTTP}
}

// greetEvery is how often the watcher looks at the certificate that the agent has loaded, while nothing else changes.
const greetEvery = 10 * time.Second

// A watcher asks again and again whether the agent runs, and whether each of its modes is healthy.
// It runs apart from the beats, which would otherwise wait seconds for a server that has no leader.
type watcher struct {
	// findingChanged gets a value when the agent's state or health changes, so that a beat follows at once.
	findingChanged chan struct{}

	mu     sync.Mutex
	target target
	// servicesChanged is closed, and replaced, when the agent's services change.
	servicesChanged chan struct{}
	evidence
}

// startWatcher watches until ctx ends. It asks the gate nothing while the agent has no service.
func startWatcher(ctx context.Context, o Options, log *slog.Logger) *watcher {
	w := &watcher{
		findingChanged:  make(chan struct{}, 1),
		servicesChanged: make(chan struct{}),
		target:          target{agent: o.Agent},
		evidence:        evidence{health: map[nomad.Mode]probe.Result{}},
	}
	checker := o.Checker
	checker.Fallback = "" // the watcher makes its own handshakes
	for _, mode := range o.modes() {
		ofMode := checker
		ofMode.Target, _ = checker.Target.About(mode)
		gate := newAsker(ofMode, log.With("agent", mode))
		go w.repeat(ctx, o.Interval, func(t target) { w.watchHealth(gate, t, mode) })
	}
	checker.Liveness = true
	gate := newAsker(checker, log.With("asking", "liveness"))
	go w.repeat(ctx, o.Interval, func(t target) { w.watchLife(gate, t) })
	var last greeted
	go w.repeat(ctx, o.Interval, func(t target) { last = w.watchCertificate(ctx, t, last) })
	go w.repeat(ctx, renewerPatience/5, func(target) { w.watchRenewer(identityDirOf(o.Checker.Credentials)) })
	return w
}

// follow says what to watch from now on.
func (w *watcher) follow(t target) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.EqualFunc(w.target.own, t.own, func(a, b agentService) bool { return a.ID == b.ID }) {
		close(w.servicesChanged)
		w.servicesChanged = make(chan struct{})
	}
	w.target = t
}

// latest returns the findings of the last rounds.
func (w *watcher) latest() evidence {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := w.evidence
	found.health = maps.Clone(w.health)
	return found
}

// repeat starts a round at each interval, and at once when the services change.
func (w *watcher) repeat(ctx context.Context, interval time.Duration, round func(target)) {
	for ctx.Err() == nil {
		next := daemon.NextTick(interval)
		w.mu.Lock()
		t, changed := w.target, w.servicesChanged
		w.mu.Unlock()
		round(t)
		select {
		case <-ctx.Done():
		case <-next:
		case <-changed:
		}
	}
}

// announce wakes the beat loop, and never waits for it.
func (w *watcher) announce() {
	select {
	case w.findingChanged <- struct{}{}:
	default:
	}
}

// watchLife runs one round of asking whether the agent runs.
//
// If this process was paused during a round, the round's timeouts prove nothing. So watchLife and watchHealth drop
// such a round, unless the agent answered. Package probe notices a pause too, but only within a single request.
func (w *watcher) watchLife(gate *asker, t target) {
	var found life
	if len(t.own) > 0 {
		paused := daemon.WatchForPause()
		found = askLife(gate, t)
		if paused() && !found.answers {
			return
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if found.state() != w.life.state() || found.answers != w.life.answers {
		w.announce()
	}
	if found.answers && !w.life.answers { // what the gate said while it could not reach the agent is out of date
		maps.DeleteFunc(w.health, func(_ nomad.Mode, r probe.Result) bool { return r.Stage < probe.Answered })
	}
	w.life = found
}

// watchHealth runs one round of asking whether one mode of the agent is healthy.
func (w *watcher) watchHealth(gate *asker, t target, mode nomad.Mode) {
	if !slices.ContainsFunc(t.own, func(s agentService) bool { return s.mode == mode }) {
		w.mu.Lock()
		defer w.mu.Unlock()
		delete(w.health, mode)
		return
	}
	before := w.latest().health
	paused := daemon.WatchForPause()
	found := askHealth(gate, before[mode].Outcome == probe.Unhealthy)
	if paused() && found.Stage < probe.Answered {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if last, isKnown := w.health[mode]; !isKnown || found.Outcome != last.Outcome {
		w.announce()
	}
	w.health[mode] = found
}

// greeted says when the last handshake for the agent's certificate was made, and how the agent stood then.
type greeted struct {
	at       time.Time
	state    probe.AgentState
	services int
}

// watchCertificate shakes hands with the agent if that is due, or if the agent may have restarted.
// It decides no verdict.
func (w *watcher) watchCertificate(ctx context.Context, t target, last greeted) greeted {
	now := greeted{time.Now(), w.latest().life.state(), len(t.own)}
	isDue := now.at.Sub(last.at) >= greetEvery || now.state != last.state || now.services != last.services
	bound, isKnown := t.agent.bindAddress(t.httpService())
	if !isDue || !isKnown {
		return last
	}
	ctx, cancel := context.WithTimeout(ctx, silenceLimit)
	defer cancel()
	found := probe.Handshake(ctx, bound.String())

	w.mu.Lock()
	defer w.mu.Unlock()
	if found.VerifyHTTPSClient == "" { // the handshake did not get far enough to show the rest
		w.greeting.State = found.State
		return now
	}
	if found.VerifyHTTPSClient != w.greeting.VerifyHTTPSClient {
		w.announce()
	}
	w.greeting = found
	return now
}

func (w *watcher) watchRenewer(dir identitydir.Dir) {
	isGone := dir.RenewerHasStopped()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.renewerIsGone = isGone
}
