// Package heartbeat keeps checks on the services that a Nomad agent registered
// for itself in Consul. Each beat compares what Consul has with what it should
// have, so a restart of Consul, Nomad or the heartbeat needs no special case.
//
// There are two ways. ttl.go keeps one check that runs out if the heartbeat stops.
// The fail-safe way, in the other files, never lets a fault of healthcert's take an
// agent out of DNS: failsafe.go is its loop, and judge.go reaches its verdicts.
package heartbeat

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/daemon/watchdog"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

// The defaults.
const (
	DefaultInterval = time.Second
	DefaultTTL      = 30 * time.Second
	// DefaultFailSafeTTL is for the heartbeat's own service, whose lapse touches no agent.
	DefaultFailSafeTTL = 10 * time.Second
)

// Options say what to ask, how often, and whom to tell.
type Options struct {
	Checker       probe.Checker
	OnUnknown     probe.Outcome
	Interval, TTL time.Duration
	Consul        consul.Options
	MetricsListen network.HostPort

	FailSafe bool
	// The rest is for FailSafe alone.

	// Node names this heartbeat in Consul.
	Node string
	// RPC and Serf are where this machine reaches those ports of the agent, as
	// Checker.Fallback is for its HTTP port. Any of the three may be unknown.
	RPC, Serf network.HostPort
}

// ShortestTTL returns the least TTL that cannot run out between two updates. An unchanged
// check is left alone for a third of the TTL, and the slowest beat must fit in the rest.
func ShortestTTL(interval, timeout time.Duration) time.Duration {
	return (interval + timeout + probe.FallbackTimeout) * 3 / 2
}

// Validate refuses timings with which a check could lapse between two beats.
func (o Options) Validate() error {
	shortest := ShortestTTL(o.Interval, o.Checker.Timeout)
	if o.FailSafe { // its beats do not wait for the gate
		shortest = 3 * o.Interval
	}
	switch {
	case o.Interval <= 0:
		return fmt.Errorf("--interval must be above zero, not %s", o.Interval)
	case o.TTL < shortest:
		return fmt.Errorf("--ttl %s could lapse during one slow check; with this --interval and --timeout it must be at least %s", o.TTL, shortest)
	case o.FailSafe && !o.Checker.Target.IsGate():
		return errors.New("--fail-safe needs a gate as its TARGET")
	}
	return nil
}

// modes returns the modes of the agent that the target covers, each with a checker for it alone.
func (o Options) modes() map[nomad.Mode]probe.Checker {
	checkers := map[nomad.Mode]probe.Checker{}
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		checker, wanted := o.Checker, false
		if checker.Target, wanted = checker.Target.About(mode); wanted {
			checkers[mode] = checker
		}
	}
	return checkers
}

// Run beats until ctx ends.
func Run(ctx context.Context, o Options, log *slog.Logger) error {
	// Consul may start later, but a wrong address or TLS file is better told now.
	client, err := consul.New(o.Consul)
	if err != nil {
		return err
	}
	var counts stats
	var listener metrics.Listener
	if err := listener.Set(o.MetricsListen, counts.write); err != nil {
		// Metrics are not worth an unchecked agent.
		log.Error("cannot serve metrics", "error", err)
	}
	defer listener.Close()
	log.Info("beating", "consul", client.Address())
	daemon.Ready(log)

	var running sync.WaitGroup
	defer running.Wait()
	var found serviceCount
	running.Go(func() { found.watch(ctx, log) })
	var loops watchdog.Watchdog
	loop := func(beat func(context.Context, *consul.Client) error, conn *connection, wake <-chan struct{}) {
		defer conn.close()
		for turned := loops.Add(o.Interval + o.Checker.Timeout + time.Minute); ctx.Err() == nil; turned() {
			next := daemon.NextTick(o.Interval)
			conn.use(ctx, beat)
			select {
			case <-ctx.Done():
			case <-next:
			case <-wake:
			}
		}
	}
	running.Go(func() { loops.Run(ctx, log) })

	if o.FailSafe {
		f := newFailSafe(ctx, o, &counts, &found, log)
		loop(f.beat, &connection{options: o.Consul, log: log, stats: &counts, onNewToken: f.registerAgain}, f.wake)
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		if err := Clear(ctx, o); err != nil {
			log.Warn("cannot clear the verdicts, so each stays as it was", "error", err)
		}
		return nil
	}
	// A server without a leader is slow to answer, which must not delay the client's checks.
	for mode, checker := range o.modes() {
		log := log.With("agent", mode)
		u := newTTLUpdater(o, mode, checker, &found, log)
		running.Go(func() {
			loop(u.beat, &connection{options: o.Consul, log: log, stats: &counts, onNewToken: u.registerAgain}, nil)
		})
	}
	return nil
}
