// Package heartbeat keeps Consul TTL checks on the services that a Nomad agent
// registered for itself. Each beat compares what Consul has with what it should
// have, so a restart of Consul, Nomad or the heartbeat needs no special case.
package heartbeat

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// The defaults.
const (
	DefaultInterval = time.Second
	DefaultTTL      = 30 * time.Second
)

// Options say what to ask, how often, and whom to tell.
type Options struct {
	Checker       probe.Checker
	OnUnknown     probe.Outcome
	Interval, TTL time.Duration
	Consul        consul.Options
}

// ShortestTTL returns the least TTL that cannot run out between two updates. An unchanged
// check is left alone for a third of the TTL, and the slowest beat must fit in the rest.
func ShortestTTL(interval, timeout time.Duration) time.Duration {
	return (interval + timeout + probe.FallbackTimeout) * 3 / 2
}

// Validate refuses timings with which a check could lapse between two beats.
func (o Options) Validate() error {
	if o.Interval <= 0 {
		return fmt.Errorf("--interval must be above zero, not %s", o.Interval)
	}
	if shortest := ShortestTTL(o.Interval, o.Checker.Timeout); o.TTL < shortest {
		return fmt.Errorf("--ttl %s could lapse during one slow check; with this --interval and --timeout it must be at least %s", o.TTL, shortest)
	}
	return nil
}

// Run beats until ctx ends. It leaves the checks as they are, so that a restart
// within the TTL goes unnoticed and a heartbeat that stays away turns them critical.
func Run(ctx context.Context, o Options, log *slog.Logger) {
	// A server without a leader is slow to answer, which must not delay the client's checks.
	var running sync.WaitGroup
	var found serviceCount
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		checker, wanted := o.Checker, false
		if checker.Target, wanted = checker.Target.About(mode); wanted {
			log := log.With("agent", mode)
			u := &updater{Options: o, mode: mode, log: log, session: probe.NewSession(checker, log), found: &found}
			running.Go(func() { u.run(ctx) })
		}
	}
	running.Go(func() { found.watch(ctx, log) })
	running.Wait()
}
