// Package heartbeat keeps checks on the services that a Nomad agent registered
// for itself in Consul. Each beat compares what Consul has with what it should
// have, so a restart of Consul, Nomad or the heartbeat needs no special case.
//
// No fault of healthcert's may take an agent out of DNS. So each service gets a TCP check, which Consul
// runs, and a verdict, which never runs out. beat.go is the loop, and judge.go reaches the verdicts.
package heartbeat

import (
	"context"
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
	// DefaultTTL is for the heartbeat's own service, whose lapse touches no agent.
	DefaultTTL = 10 * time.Second
)

// Options say what to ask, how often, and whom to tell.
type Options struct {
	Checker       probe.Checker
	Interval, TTL time.Duration
	Consul        consul.Options
	MetricsListen network.HostPort
	// Node names this heartbeat in Consul.
	Node string
	// RPC and Serf are where this machine reaches those ports of the agent, as
	// Checker.Fallback is for its HTTP port. Any of the three may be unknown.
	RPC, Serf network.HostPort
}

// ShortestTTL returns the least TTL that cannot run out between two beats.
func ShortestTTL(interval time.Duration) time.Duration { return 3 * interval }

// Validate refuses options with which the heartbeat cannot work.
func (o Options) Validate() error {
	switch shortest := ShortestTTL(o.Interval); {
	case o.Interval <= 0:
		return fmt.Errorf("--interval must be above zero, not %s", o.Interval)
	case o.TTL < shortest:
		return fmt.Errorf("--ttl %s could lapse between two beats; with this --interval it must be at least %s", o.TTL, shortest)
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
	running.Go(func() { loops.Run(ctx, log) })

	k := newKeeper(ctx, o, &counts, &found, log)
	conn := &connection{options: o.Consul, log: log, stats: &counts, onNewToken: k.registerAgain}
	defer conn.close()
	for turned := loops.Add(o.Interval + o.Checker.Timeout + time.Minute); ctx.Err() == nil; turned() {
		next := daemon.NextTick(o.Interval)
		conn.use(ctx, k.beat)
		select {
		case <-ctx.Done():
		case <-next:
		case <-k.wake:
		}
	}
	clearing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := Clear(clearing, o); err != nil {
		log.Warn("cannot clear the verdicts, so each stays as it was", "error", err)
	}
	return nil
}
