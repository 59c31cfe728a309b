package heartbeat

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func TestOneWarningWhenNeitherModeHasAService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var c serviceCount
		var log rig.Buffer
		go c.watch(t.Context(), slog.New(slog.NewTextHandler(&log, nil)))
		warningsAfter := func(counts ...int) int {
			for _, count := range counts {
				c.add(count)
			}
			time.Sleep(countPeriod)
			synctest.Wait()
			return strings.Count(log.String(), "none of Nomad's own services")
		}
		rig.Equal(t, warningsAfter(), 0) // Consul is down, which has its own warning
		rig.Equal(t, warningsAfter(1, 0), 0)
		rig.Equal(t, warningsAfter(0, 0), 1)
		rig.Equal(t, warningsAfter(0, 0), 1)
		rig.Equal(t, warningsAfter(3, 0), 1)
		rig.Equal(t, warningsAfter(0, 0), 2)
	})
}
