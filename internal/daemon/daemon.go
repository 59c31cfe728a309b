// Package daemon holds what the long-running modes of all three programs need: a bounded
// HTTP server, a reload loop, a way to stop despite a hung file, and notifications to systemd.
package daemon

import (
	"context"
	"log/slog"
	"os"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// Notify tells systemd of a state such as "READY=1". Without systemd it does nothing.
func Notify(log *slog.Logger, state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		log.Warn("cannot notify systemd", "state", state, "error", err)
	}
}

// Ready tells systemd that start-up is over.
func Ready(log *slog.Logger) { Notify(log, systemd.SdNotifyReady) }

// NextTick fires when the clock next shows a multiple of interval. Waking up costs more than
// most of a node's periodic work does, so all that work is made to fall on the same moments.
func NextTick(interval time.Duration) <-chan time.Time {
	now := time.Now()
	return time.After(interval - now.Sub(now.Truncate(interval)))
}

// Poll calls refresh once in each interval until ctx ends, and at once for each signal on reload.
func Poll(ctx context.Context, interval time.Duration, reload <-chan os.Signal, refresh func(signalled bool)) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-reload:
			refresh(true)
		case <-NextTick(interval):
			refresh(false)
		}
	}
}

// WaitAtMost runs work in the background, and waits until it ends or patience has passed.
func WaitAtMost(patience time.Duration, work func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(patience):
	}
}

// UntilStopped returns what run does. Once ctx has ended it waits no longer than
// grace, so that a file on a hung mount cannot keep a program from stopping.
func UntilStopped(ctx context.Context, grace time.Duration, log *slog.Logger, run func() error) error {
	result := make(chan error, 1)
	go func() { result <- run() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-result:
		return err
	case <-time.After(grace):
		log.Warn("stopping without waiting any longer for work that hangs")
		return nil
	}
}
