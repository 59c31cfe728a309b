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

// watched is the agent with the services that it has in Consul now.
type watched struct {
	agent Agent
	own   []agentService
}

// A watcher asks again and again whether the agent runs, and whether each of its modes is healthy.
// It runs apart from the beats, which would otherwise wait seconds for a server that has no leader.
type watcher struct {
	// news gets a value when a finding changes.
	news chan struct{}

	mu      sync.Mutex
	watched watched
	// changed is closed when the agent's services change.
	changed chan struct{}
	life    life
	health  map[nomad.Mode]probe.Result
}

// startWatcher watches until ctx ends. It asks nothing while the agent has no service.
func startWatcher(ctx context.Context, o Options, log *slog.Logger) *watcher {
	w := &watcher{news: make(chan struct{}, 1), changed: make(chan struct{}), health: map[nomad.Mode]probe.Result{}}
	checker := o.Checker
	checker.Fallback = "" // the watcher makes its own handshakes
	for _, mode := range o.modes() {
		ofMode := checker
		ofMode.Target, _ = checker.Target.About(mode)
		gate := newAsker(ofMode, log.With("agent", mode))
		go w.repeat(ctx, o.Interval, func(target watched) { w.watchHealth(gate, target, mode) })
	}
	checker.Liveness = true
	gate := newAsker(checker, log.With("asking", "liveness"))
	go w.repeat(ctx, o.Interval, func(target watched) { w.watchLife(gate, target) })
	return w
}

// follow says what to watch from now on.
func (w *watcher) follow(target watched) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !slices.EqualFunc(w.watched.own, target.own, func(a, b agentService) bool { return a.ID == b.ID }) {
		close(w.changed)
		w.changed = make(chan struct{})
	}
	w.watched = target
}

func (w *watcher) latest() (life, map[nomad.Mode]probe.Result) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.life, maps.Clone(w.health)
}

// repeat starts a round at each interval, and at once when the services change.
func (w *watcher) repeat(ctx context.Context, interval time.Duration, round func(watched)) {
	for ctx.Err() == nil {
		next := daemon.NextTick(interval)
		w.mu.Lock()
		target, changed := w.watched, w.changed
		w.mu.Unlock()
		round(target)
		select {
		case <-ctx.Done():
		case <-next:
		case <-changed:
		}
	}
}

func (w *watcher) announce() {
	select {
	case w.news <- struct{}{}:
	default:
	}
}

func (w *watcher) watchLife(gate *asker, target watched) {
	var found life
	if len(target.own) > 0 {
		found = askLife(gate, target)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if found.state() != w.life.state() || found.answers != w.life.answers {
		w.announce()
	}
	w.life = found
}

func (w *watcher) watchHealth(gate *asker, target watched, mode nomad.Mode) {
	_, all := w.latest()
	before, wasKnown := all[mode]
	isNeeded := slices.ContainsFunc(target.own, func(s agentService) bool { return s.mode == mode })
	var found probe.Result
	if isNeeded {
		found = askHealth(gate, before.Outcome == probe.Unhealthy)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if !isNeeded {
		delete(w.health, mode)
		return
	}
	w.health[mode] = found
	if !wasKnown || found.Outcome != before.Outcome {
		w.announce()
	}
}
