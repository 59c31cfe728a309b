package heartbeat

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"
)

// countPeriod is long enough for Nomad to restart and register again.
const countPeriod = 15 * time.Second

// A serviceCount warns when the heartbeat finds no service to attach to. It
// counts both modes together, because most agents run in only one mode.
type serviceCount struct{ asked, found atomic.Bool }

func (c *serviceCount) add(services int) {
	if services > 0 {
		c.found.Store(true)
	}
	c.asked.Store(true)
}

func (c *serviceCount) watch(ctx context.Context, log *slog.Logger) {
	for warned := false; sleep(ctx, countPeriod); {
		if !c.asked.Swap(false) {
			continue
		}
		empty := !c.found.Swap(false)
		if empty && !warned {
			log.Warn("Consul shows none of Nomad's own services, so nothing is checked; Nomad must run with consul.auto_advertise on, and with ACLs the token must be allowed to write them")
		}
		warned = empty
	}
}

// sleep reports false if ctx ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return ctx.Err() == nil
	}
}
