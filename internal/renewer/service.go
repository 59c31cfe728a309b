package renewer

import (
	"context"
	"log/slog"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/file/watch"
)

const (
	configPollInterval = 2 * time.Second
	// housekeepingInterval is how often the metrics file is brought up to date.
	housekeepingInterval = 10 * time.Second
	// stuckAfter plus twice the hook's timeout is how long a renewal loop may be silent
	// before it counts as stuck. That exceeds the slowest renewal, which waits for another
	// process's signing and hook and then does its own.
	stuckAfter = 5 * time.Minute
	// stopPatience is how long a reload or a shutdown waits for loops that hang on a file.
	// One that wakes later finds its context ended, and the directory's lock keeps it apart from its successor.
	stopPatience = 2 * time.Second
)

// A service is the renewer as a long-running process.
type service struct {
	log        *slog.Logger
	current    atomic.Pointer[Identities]
	listener   metrics.Listener
	configFile watch.Files

	state State
	// Only stateWorker's jobs use the next two, since the state directory may hang.
	stateWorker stall.Worker
	stateWriter stateWriter
	// stateFails is true while the state file cannot be written.
	stateFails bool
}

// Serve renews every identity until ctx ends. It reads the config again when the file
// changes or a signal arrives on reload. If the new config is bad, Serve keeps using the
// last good one.
func Serve(ctx context.Context, configPath string, reload <-chan os.Signal, log *slog.Logger) error {
	return daemon.UntilStopped(ctx, 2*stopPatience, log, func() error { return serve(ctx, configPath, reload, log) })
}

func serve(ctx context.Context, configPath string, reload <-chan os.Signal, log *slog.Logger) error {
	releaseStartupPages()
	s := &service{log: log}
	defer s.listener.Close()
	defer s.stateWorker.Do(stopPatience, s.stateWriter.close)
	if err := s.load(configPath); err != nil {
		return err
	}
	// Whoever restarts the gate after us finds the store complete.
	if err := s.current.Load().crls.Migrate(ctx); err != nil {
		log.Error("the gate may refuse other hosts", "error", err)
	}
	// Report readiness before any certificate is issued, so that a CA that is down does
	// not delay the boot.
	daemon.Ready(log)
	go daemon.TrimMemory(ctx, housekeepingInterval)
	for ctx.Err() == nil {
		s.runUntilReloaded(ctx, configPath, reload)
	}
	daemon.Notify(s.log, systemd.SdNotifyStopping)
	return nil
}

// load applies the config, and says in the state file how that went.
func (s *service) load(configPath string) error {
	before, digest := s.state.Config, ConfigDigest(configPath)
	previous := s.current.Load()
	err := s.apply(configPath)
	if s.state = (State{Config: digest}); err != nil {
		s.state = State{Config: before, Error: err.Error()}
	}
	s.writeState()
	if ids := s.current.Load(); err == nil && ids != previous {
		s.log.Info("renewing", "config", ids.config.Path, "identities", len(ids.renewers))
	}
	return err
}

// writeState updates the state file. A failure is logged once, and never stops renewal.
func (s *service) writeState() {
	ids := s.current.Load()
	if ids == nil {
		return
	}
	state := s.state
	s.stateWorker.Do(stopPatience, func() {
		err := s.stateWriter.write(ids.config.StateDir, state)
		if err != nil && !s.stateFails {
			s.log.Warn(`cannot write the state file, so "healthcert verify" cannot see how the renewer is`, "error", err)
		}
		s.stateFails = err != nil
	})
}

// apply reads the config and makes its identities the current ones. If no setting has
// changed it does nothing, so the running loops keep their backoff.
func (s *service) apply(configPath string) error {
	c, err := config.Load(configPath)
	if ids := s.current.Load(); err != nil || ids != nil && reflect.DeepEqual(c, ids.config) {
		return err
	}
	ids, err := New(c, s.log)
	if err != nil {
		return err
	}
	s.current.CompareAndSwap(nil, ids)
	if err := s.listener.Set(c.Renew.MetricsListen, func(p *metrics.Page) { s.current.Load().writeMetrics(p) }); err != nil {
		return err
	}
	s.current.Store(ids)
	return nil
}

// runUntilReloaded runs a renewal loop for each identity until ctx ends, the config
// changes or a reload is requested.
func (s *service) runUntilReloaded(ctx context.Context, configPath string, reload <-chan os.Signal) {
	ids := s.current.Load()
	ctx, stop := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer new(stall.Worker).Do(stopPatience, loops.Wait)
	defer stop()

	var alive daemon.Watchdog
	for _, r := range ids.renewers {
		turned := alive.Add(stuckAfter + 2*r.OnRenewTimeout)
		loops.Go(func() { r.Run(ctx, turned) })
	}
	loops.Go(func() { ids.followCRLs(ctx) })
	loops.Go(func() { s.runHousekeeping(ctx, ids) })
	turned := alive.Add(stuckAfter)
	loops.Go(func() { alive.Run(ctx, s.log) })

	tick := time.NewTicker(configPollInterval)
	defer tick.Stop()
	for signalled := false; s.current.Load() == ids; {
		turned()
		s.writeState()
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			signalled = false
		case <-reload:
			signalled = true
			watch.Forget(&s.configFile)
		}
		// Follow the config without waiting for a signal: loops that ran on an outdated
		// config would undo what bootstrap has just done.
		changed, err := s.configFile.Follow(func() error { return s.load(configPath) }, configPath)
		if err != nil && (changed || signalled) {
			s.log.Error("reload failed; still renewing with the last good config", "error", err)
		} else if signalled {
			return // restart the loops, so that they retry now and skip their backoff
		}
	}
}

// runHousekeeping writes the metrics file and prunes the deny list until ctx ends. It
// waits a second first, by which time the first renewals have usually ended.
func (s *service) runHousekeeping(ctx context.Context, ids *Identities) {
	var lastError string
	var pruned time.Time
	for wait := time.Second; ; wait = housekeepingInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		if err := ids.writeTextfile(); err != nil && err.Error() != lastError {
			lastError = err.Error()
			s.log.Error("cannot write metrics", "error", err)
		} else if err == nil {
			lastError = ""
		}
		if time.Since(pruned) > time.Hour {
			pruned = time.Now()
			ids.pruneDenyList(ctx)
		}
	}
}
