package daemon

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// A Watchdog feeds systemd's watchdog for as long as all its loops are running. The zero value is ready for use.
type Watchdog struct {
	mu sync.Mutex
	// due is when each loop must next report that it is running.
	due []time.Time
}

// Add watches one more loop, which must call alive at least once within each period of patience.
func (w *Watchdog) Add(patience time.Duration) (alive func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := len(w.due)
	w.due = append(w.due, time.Now().Add(patience))
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.due[i] = time.Now().Add(patience)
	}
}

// Run feeds the watchdog until ctx ends. If systemd has asked for none, it returns at once.
func (w *Watchdog) Run(ctx context.Context, log *slog.Logger) {
	period, _ := systemd.SdWatchdogEnabled(false)
	for period > 0 {
		if !w.isAnyStuck() {
			Notify(log, systemd.SdNotifyWatchdog)
		}
		select {
		case <-ctx.Done():
			return
		case <-NextTick(min(period/3, 2*time.Second)):
		}
	}
}

func (w *Watchdog) isAnyStuck() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.ContainsFunc(w.due, time.Now().After)
}
