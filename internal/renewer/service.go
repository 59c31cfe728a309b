package renewer

import (
	"context"
	"errors"
	"fmt"
	"io"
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
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/renew"
)

const (
	configPollInterval = 2 * time.Second
	// housekeepingInterval is how often the metrics file is brought up to date.
	housekeepingInterval = 10 * time.Second
	// stuckAfter plus twice the hook's timeout is how long a renewal loop may be silent
	// before it counts as stuck. That exceeds the slowest renewal, which waits for another
	// process's signing and hook and then does its own.
	stuckAfter = 5 * time.Minute
	// filePatience is how long the main loop waits for work that may hang on a file: reading the config, writing
	// the state file, and ending the other loops. A loop that wakes later finds that its context has
	// ended, and the identity directory's lock keeps it apart from the loop that has replaced it.
	filePatience = 2 * time.Second
	// pruneInterval is how often expired entries are dropped from the deny list.
	pruneInterval = time.Hour
)

// A service is the renewer as a long-running process.
type service struct {
	log        *slog.Logger
	configFile watch.Value[configFile]
	// current holds the identities of the config that is in force.
	current  atomic.Pointer[Identities]
	listener metrics.Listener
	// state says which config is in force. Only the main loop uses it.
	state State

	// stateMu guards the rest. Its holder may hang on the state directory, so it is only ever taken with TryLock.
	stateMu     sync.Mutex
	stateWriter stateWriter
	// stateFails is true while the state file cannot be written.
	stateFails bool
}

// A configFile is a config, with the ConfigDigest of its text.
type configFile struct {
	config *config.Config
	digest string
}

// Serve renews every identity until ctx ends. It reads the config again when the file
// changes or a signal arrives on reload. If the new config is bad, Serve keeps using the
// last good one.
func Serve(ctx context.Context, configPath string, reload <-chan os.Signal, log *slog.Logger) error {
	s := &service{log: log}
	s.configFile.Paths = func() []string { return []string{configPath} }
	s.configFile.Read = func(configFile) (configFile, error) {
		digest := ConfigDigest(configPath)
		c, err := config.Load(configPath)
		return configFile{config: c, digest: digest}, err
	}
	return daemon.UntilStopped(ctx, 2*filePatience, log, func() error { return s.run(ctx, reload) })
}

func (s *service) run(ctx context.Context, reload <-chan os.Signal) error {
	defer s.listener.Close()
	defer s.withStateWriter((*stateWriter).close)
	file, err := s.configFile.Load()
	if err != nil {
		return err
	}
	if err := s.apply(file); err != nil {
		s.state.Error = err.Error()
		s.writeState()
		return err
	}
	// Migrate before reporting readiness, so that a gate that is restarted next finds the store complete.
	if err := s.current.Load().crls.Migrate(ctx); err != nil {
		s.log.Error("the gate may refuse other hosts", "error", err)
	}
	// Report readiness before any certificate is issued, so that a CA that is down does
	// not delay the boot.
	daemon.Ready(s.log)
	go daemon.TrimMemory(ctx, housekeepingInterval)
	for ctx.Err() == nil {
		s.runUntilReloaded(ctx, reload)
	}
	daemon.Notify(s.log, systemd.SdNotifyStopping)
	return nil
}

// apply puts a config in force. If no setting has changed it keeps
// the current identities, so that their loops keep their backoff.
func (s *service) apply(file configFile) error {
	if ids := s.current.Load(); ids != nil && reflect.DeepEqual(file.config, ids.config) {
		s.state = State{Config: file.digest}
		return nil
	}
	ids, err := New(file.config, s.log)
	if err != nil {
		return err
	}
	// At start-up, a scrape needs identities as soon as the listener is open,
	// and writeState needs their state directory if it cannot be opened.
	s.current.CompareAndSwap(nil, ids)
	writeMetrics := func(p *metrics.Page) { s.current.Load().writeMetrics(p) }
	if err := s.listener.Set(ids.config.Renew.MetricsListen, writeMetrics); err != nil {
		return fmt.Errorf("renew.metrics_listen: %w", err)
	}
	s.current.Store(ids)
	s.state = State{Config: file.digest}
	s.writeState()
	s.log.Info("renewing", "config", ids.config.Path, "identities", len(ids.renewers))
	return nil
}

// followConfig applies the config as it is now, and reports whether that failed.
// It logs a failure when it is new, and whenever a signal has asked for the reload.
func (s *service) followConfig(signalled bool) (failed bool) {
	if signalled {
		s.configFile.Invalidate()
	}
	file, err := s.configFile.Refresh(filePatience)
	if errors.Is(err, watch.ErrStillLoading) {
		return false // a later call gets the result
	}
	if err == nil {
		err = s.apply(file)
	}
	if err == nil {
		return false
	}
	isNew := err.Error() != s.state.Error
	s.state.Error = err.Error()
	if isNew || signalled {
		s.writeState()
		s.log.Error("reload failed; still renewing with the last good config", "error", err)
	}
	return true
}

// writeState updates the state file. A failure is logged once, and never stops renewal.
func (s *service) writeState() {
	ids := s.current.Load()
	if ids == nil {
		return
	}
	state := s.state
	state.LastActive = time.Now().UTC().Truncate(time.Second)
	s.withStateWriter(func(w *stateWriter) {
		err := w.write(ids.config.StateDir, state)
		if err != nil && !s.stateFails {
			s.log.Warn(`cannot write the state file, so "healthcert verify" cannot see how the renewer is`, "error", err)
		}
		s.stateFails = err != nil
	})
}

// withStateWriter runs work, and waits for it no longer than filePatience. While earlier work hangs, it does nothing.
func (s *service) withStateWriter(work func(*stateWriter)) {
	if !s.stateMu.TryLock() {
		return
	}
	daemon.WaitAtMost(filePatience, func() {
		defer s.stateMu.Unlock()
		work(&s.stateWriter)
	})
}

// runUntilReloaded runs a renewal loop for each identity until ctx ends, the config
// changes or a reload is requested.
func (s *service) runUntilReloaded(ctx context.Context, reload <-chan os.Signal) {
	ids := s.current.Load()
	ctx, stop := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer daemon.WaitAtMost(filePatience, loops.Wait)
	defer stop()

	var watchdog daemon.Watchdog
	for _, r := range ids.renewers {
		reportAlive := watchdog.Add(stuckAfter + 2*r.OnRenewTimeout)
		loops.Go(func() { r.Run(ctx, reportAlive) })
	}
	for _, id := range ids.config.Identities {
		loops.Go(func() { keepMarked(ctx, identitydir.Dir{Path: id.Dir, Group: id.Group}) })
	}
	loops.Go(func() { followCRLs(ctx, ids) })
	loops.Go(func() { s.runHousekeeping(ctx, ids) })
	reportAlive := watchdog.Add(stuckAfter)
	loops.Go(func() { watchdog.Run(ctx, s.log) })

	// Follow the config without waiting for a signal: loops that ran on an outdated
	// config would undo what bootstrap has just done.
	for s.current.Load() == ids {
		reportAlive()
		s.writeState()
		signalled := false
		select {
		case <-ctx.Done():
			return
		case <-daemon.NextTick(configPollInterval): // with keepMarked, so that the process wakes once
		case <-reload:
			signalled = true
		}
		failed := s.followConfig(signalled)
		if signalled && !failed {
			return // restart the loops, so that they retry now and skip their backoff
		}
	}
}

// keepMarked shows the heartbeat that the service runs, until ctx ends. The directory may appear later, or be replaced.
func keepMarked(ctx context.Context, dir identitydir.Dir) {
	var held io.Closer = io.NopCloser(nil)
	for ctx.Err() == nil {
		// A directory that cannot be written fails the renewal too, which reports that.
		if mark, _ := dir.MarkRenewer(); mark != nil {
			_ = held.Close() // nothing is written to a mark
			held = mark
		}
		select {
		case <-ctx.Done():
		case <-daemon.NextTick(configPollInterval):
		}
	}
	_ = held.Close()
}

// followCRLs keeps the store up to date until ctx ends. When a new entry revokes an identity of this node, the gate
// refuses the identity at once, so it is replaced at once too. A slow CA or hook delays no fetch and no other identity.
func followCRLs(ctx context.Context, ids *Identities) {
	var loops sync.WaitGroup
	defer loops.Wait()
	var wakers []chan struct{}
	for _, r := range ids.renewers {
		changed := make(chan struct{}, 1)
		wakers = append(wakers, changed)
		loops.Go(func() { replaceIfRevoked(ctx, r, changed) })
	}
	ids.crls.Run(ctx, func() {
		for _, changed := range wakers {
			select {
			case changed <- struct{}{}:
			default: // a wake-up is already waiting
			}
		}
	})
}

// replaceIfRevoked checks the identity each time the store has changed, until ctx ends.
func replaceIfRevoked(ctx context.Context, r *renew.Renewer, changed <-chan struct{}) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		}
		if r.Status().State == renew.Invalid {
			_, _ = r.Once(ctx) // after a failure, the identity's own loop tries again and logs why
		}
	}
}

// runHousekeeping writes the metrics file and prunes the deny list until ctx ends. It
// waits a second first, by which time the first renewals have usually ended.
func (s *service) runHousekeeping(ctx context.Context, ids *Identities) {
	var lastError string
	var prunedAt time.Time
	for wait := time.Second; ; wait = housekeepingInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait):
		}
		err := ids.writeTextfile()
		if err == nil {
			lastError = ""
		} else if err.Error() != lastError {
			lastError = err.Error()
			s.log.Error("cannot write metrics", "error", err)
		}
		if time.Since(prunedAt) > pruneInterval {
			prunedAt = time.Now()
			ids.pruneDenyList(ctx)
		}
	}
}
