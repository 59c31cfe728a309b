// Package heartbeat keeps checks on the services that a Nomad agent registered
// for itself in Consul. Each beat compares what Consul has with what it should
// have, so a restart of Consul, Nomad or the heartbeat needs no special case.
//
// No fault of healthcert's may take an agent out of DNS. So each service gets a TCP check, which Consul
// runs, and a verdict, which never runs out. The rules are in decide.go and verdict.go, and agent.go says
// which services are the agent's. Those three are pure. ask.go gathers the evidence, and beat.go ties it together.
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
	Node  string
	Agent Agent
	// Grace is how long each mode of the agent may fail before it leaves DNS.
	Grace map[nomad.Mode]time.Duration
}

// ShortestTTL returns the least TTL that cannot run out between two beats.
func ShortestTTL(interval time.Duration) time.Duration { return 3 * interval }

// Validate refuses options with which the heartbeat cannot work.
func (o Options) Validate() error {
	switch shortest := ShortestTTL(o.Interval); {
	case o.Interval <= 0:
		return fmt.Errorf("--interval must be above zero, not %s", o.Interval)
	case o.Grace[nomad.Server] < 0 || o.Grace[nomad.Client] < 0:
		return errors.New("--server-grace and --client-grace cannot be negative")
	case o.TTL < shortest:
		return fmt.Errorf("--ttl %s could lapse between two beats; with this --interval it must be at least %s", o.TTL, shortest)
	}
	return nil
}

// modes returns the modes of the agent that the target covers.
func (o Options) modes() (modes []nomad.Mode) {
	for _, mode := range []nomad.Mode{nomad.Server, nomad.Client} {
		if _, isCovered := o.Checker.Target.About(mode); isCovered {
			modes = append(modes, mode)
		}
	}
	return modes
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
	var loops daemon.Watchdog
	running.Go(func() { loops.Run(ctx, log) })

	k := &keeper{
		Options: o, log: log, stats: &counts, watcher: startWatcher(ctx, o, log),
		report: reporter{Options: o, log: log}, sent: map[string]sentCheck{},
	}
	conn := &connection{options: o.Consul, log: log, stats: &counts, onNewToken: k.registerAgain}
	defer conn.close()
	for turned := loops.Add(o.Interval + o.Checker.Timeout + time.Minute); ctx.Err() == nil; turned() {
		next := daemon.NextTick(o.Interval)
		conn.use(ctx, k.beat)
		select {
		case <-ctx.Done():
		case <-next:
		case <-k.watcher.news:
		}
	}
	clearing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
	defer cancel()
	if err := Clear(clearing, o); err != nil {
		log.Warn("cannot clear the verdicts, so each stays as it was", "error", err)
	}
	return nil
}
