// Package daemon is shared by all three programs: what a long-running process
// needs. That is a bounded HTTP server, a reload loop and a line to systemd.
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

// NextTick fires when the clock next shows a multiple of interval. Waking costs more than most of
// a node's periodic work does, and so all of it falls on the same moments.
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
