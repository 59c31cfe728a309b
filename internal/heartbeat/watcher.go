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
	"github.com/healthcert/healthcert/internal/probe"
)

// A target is the agent with the services that it has in Consul now.
type target struct {
	agent Agent
	own   []agentService
}

// A watcher asks again and again whether the agent runs, and whether each of its modes is healthy.
// It runs apart from the beats, which would otherwise wait seconds for a server that has no leader.
type watcher struct {
	// findingChanged gets a value when the agent's state or health changes, so that a beat follows at once.
	findingChanged chan struct{}

	mu     sync.Mutex
	target target
	// servicesChanged is closed, and replaced, when the agent's services change.
	servicesChanged chan struct{}
	life            life
	health          map[nomad.Mode]probe.Result
}

// startWatcher watches until ctx ends. It asks nothing while the agent has no service.
func startWatcher(ctx context.Context, o Options, log *slog.Logger) *watcher {
	w := &watcher{
		findingChanged:  make(chan struct{}, 1),
		servicesChanged: make(chan struct{}),
		health:          map[nomad.Mode]probe.Result{},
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
func (w *watcher) latest() (life, map[nomad.Mode]probe.Result) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.life, maps.Clone(w.health)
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
	_, before := w.latest()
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
