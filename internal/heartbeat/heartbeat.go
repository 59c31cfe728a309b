package heartbeat

import (
	"context"
	"crypto/sha256"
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
	// DefaultTTL is for the heartbeat's own service. Its expiry takes no agent out of DNS.
	DefaultTTL = 10 * time.Second
	// DefaultReportEvery leaves "healthcert fleet" two dates within its half hour.
	DefaultReportEvery = 10 * time.Minute
)

const (
	// watchdogSlack is how much longer than its interval and timeout a beat may take before it counts as stuck.
	watchdogSlack = time.Minute
	// clearTimeout bounds the clearing of the verdicts when the heartbeat stops.
	clearTimeout = 5 * time.Second
	// filePatience is the longest that a beat waits for a changed file to be read.
	filePatience = time.Second
)

// Options say what to ask, how often, and whom to tell.
type Options struct {
	Checker       probe.Checker
	Interval, TTL time.Duration
	// ReportEvery is the least time between two Reports that differ only in their date. The most is half as much again.
	ReportEvery   time.Duration
	Consul        consul.Options
	MetricsListen network.HostPort
	// Node names this heartbeat in Consul.
	Node  string
	Agent Agent
	// Grace is how long each mode of the agent may fail before it leaves DNS.
	Grace map[nomad.Mode]time.Duration
}

// ShortestTTL returns the least TTL that cannot expire between two beats.
func ShortestTTL(interval time.Duration) time.Duration { return 3 * interval }

// Validate refuses options with which the heartbeat cannot work.
func (o Options) Validate() error {
	shortest := ShortestTTL(o.Interval)
	switch {
	case o.Interval <= 0:
		return fmt.Errorf("--interval must be above zero, not %s", o.Interval)
	case o.ReportEvery <= 0:
		return fmt.Errorf("--report-every must be above zero, not %s", o.ReportEvery)
	case o.Grace[nomad.Server] < 0 || o.Grace[nomad.Client] < 0:
		return errors.New("--server-grace and --client-grace cannot be negative")
	case o.TTL < shortest:
		return fmt.Errorf("--ttl %s could lapse between two beats; with this --interval it must be at least %s",
			o.TTL, shortest)
	}
	return nil
}

// Digest is a hash of the settings that "healthcert up" chooses for the heartbeat. verify compares it with the
// digest of a running heartbeat, which may be from another release, so its value must not change.
func (o Options) Digest() string {
	c := o.Checker
	rpc, serf := o.Agent.Local.RPC, o.Agent.Local.Serf
	settings := []string{
		c.Target.String(), c.Credentials.CertFile, c.ServerName, c.Fallback,
		rpc.String(), serf.String(), o.Consul.TokenFile,
	}
	if len(o.Agent.Advertised) > 0 {
		settings = append(settings, fmt.Sprint(o.Agent.Advertised, o.Grace[nomad.Server], o.Grace[nomad.Client]))
	}
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendf(nil, "%q", settings)))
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
	// Consul may start later, but a wrong address or TLS file should be reported now.
	client, err := consul.New(o.Consul)
	if err != nil {
		return err
	}
	counts := stats{modes: o.modes(), watcher: startWatcher(ctx, o, log)}
	var listener metrics.Listener
	if err := listener.Set(o.MetricsListen, counts.write); err != nil {
		// Metrics are not worth an unchecked agent.
		log.Error("going on without metrics", "error", err)
	}
	defer listener.Close()
	log.Info("beating", "consul", client.Address())
	daemon.Ready(log)

	var running sync.WaitGroup
	defer running.Wait()
	var loops daemon.Watchdog
	running.Go(func() { loops.Run(ctx, log) })

	k := &keeper{
		Options: o, log: log, stats: &counts, watcher: counts.watcher,
		facts: newGatherer(o), report: &reporter{Options: o, log: log}, sent: map[string]sentCheck{},
	}
	conn := newConnection(o.Consul, log, &counts, k.registerAgain)
	defer conn.close()
	reportProgress := loops.Add(o.Interval + o.Checker.Timeout + watchdogSlack)
	for ctx.Err() == nil {
		next := daemon.NextTick(o.Interval)
		conn.use(ctx, k.beat)
		select {
		case <-ctx.Done():
		case <-next:
		case <-k.watcher.findingChanged:
		}
		reportProgress()
	}
	clearing, cancel := context.WithTimeout(context.WithoutCancel(ctx), clearTimeout)
	defer cancel()
	if err := Clear(clearing, o); err != nil {
		log.Warn("cannot clear the verdicts, so each stays as it was", "error", err)
	}
	return nil
}
