package renewer

import (
	"cmp"
	"context"
	"log/slog"
	"os"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/healthcert/healthcert/internal/daemon"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/daemon/idle"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/file/watch"
)

const (
	configPoll = 2 * time.Second
	// choreInterval paces the textfile.
	choreInterval = 10 * time.Second
	// stuckAfter, with two hook timeouts, exceeds the longest pass: a wait for
	// another writer's signature and hook, and then its own.
	stuckAfter = 5 * time.Minute
)

// A service is the renewer as a long-running process.
type service struct {
	log        *slog.Logger
	current    atomic.Pointer[Identities]
	listener   metrics.Listener
	configFile watch.Files
}

// Serve rechanged every identity until ctx ends. It reads the config again when
// that changes, or on a signal on reload; if that fails, the last good one stays.
func Serve(ctx context.Context, configPath string, reload <-chan os.Signal, log *slog.Logger) error {
	s := &service{log: log}
	defer s.listener.Close()
	if err := s.load(configPath); err != nil {
		return err
	}
	// Ready does not wait for a CA: one that is down must not hold up the boot.
	daemon.Ready(log)
	for ctx.Err() == nil {
		s.runUntilReloaded(ctx, configPath, reload)
	}
	daemon.Notify(s.log, systemd.SdNotifyStopping)
	return nil
}

// load keeps the running loops, and their backoff, if the config means the same.
func (s *service) load(configPath string) error {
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
	s.log.Info("renewing", "config", c.Path, "identities", len(ids.renewers))
	return nil
}

func (s *service) runUntilReloaded(ctx context.Context, configPath string, reload <-chan os.Signal) {
	ids := s.current.Load()
	ctx, stop := context.WithCancel(ctx)
	var loops sync.WaitGroup
	defer loops.Wait()
	defer stop()

	pulses := make([]pulse, len(ids.renewers))
	for i, r := range ids.renewers {
		pulses[i].patience = stuckAfter + 2*r.OnRenewTimeout
		pulses[i].beat()
		loops.Go(func() { r.Run(ctx, pulses[i].beat) })
	}
	loops.Go(func() { s.chores(ctx, ids) })

	watchdog, _ := systemd.SdWatchdogEnabled(false) // zero unless systemd asks for it
	tick := time.NewTicker(min(cmp.Or(watchdog/3, configPoll), configPoll))
	defer tick.Stop()
	for asked := false; s.current.Load() == ids; {
		if watchdog > 0 && allBeating(pulses) {
			daemon.Notify(s.log, systemd.SdNotifyWatchdog)
		}
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			asked = false
		case <-reload:
			asked = true
			s.configFile.Forget()
		}
		// On an outdated config the loops would undo what bootstrap has just done.
		changed, err := s.configFile.Follow(func() error { return s.load(configPath) }, configPath)
		if err != nil && (changed || asked) {
			s.log.Error("reload failed; still renewing with the last good config", "error", err)
		} else if asked {
			return // new loops try at once, whatever the backoff was
		}
	}
}

// chores starts after a moment, by when the first passes have usually ended.
func (s *service) chores(ctx context.Context, ids *Identities) {
	var lastError string
	var pruned time.Time
	var memory idle.Trimmer
	for wait := time.Second; ; wait = choreInterval {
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
		memory.Trim()
	}
}

// A pulse shows that one loop is still turning, so that the watchdog vouches
// for the renewals and not merely for the process.
type pulse struct {
	patience time.Duration
	last     atomic.Pointer[time.Time]
}

func (p *pulse) beat() { p.last.Store(new(time.Now())) }

func allBeating(pulses []pulse) bool {
	for i := range pulses {
		if time.Since(*pulses[i].last.Load()) > pulses[i].patience {
			return false
		}
	}
	return true
}
