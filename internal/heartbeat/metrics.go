package heartbeat

import (
	"net/http"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/nomad"
)

// stats are the heartbeat's metrics.
type stats struct {
	lastSuccess         atomic.Int64
	failures            atomic.Uint64
	refused, cannotTell atomic.Bool
	// The agent's health comes straight from the watcher, so it stays current while Consul is down.
	watcher *watcher
	modes   []nomad.Mode
}

// record counts a beat that has ended with err.
func (s *stats) record(err error) {
	s.refused.Store(consul.StatusOf(err) == http.StatusForbidden)
	if err != nil {
		s.failures.Add(1)
	} else {
		s.lastSuccess.Store(time.Now().Unix())
	}
}

func (s *stats) write(p *metrics.Page) {
	p.Single("healthprobe_last_success_timestamp_seconds", metrics.Gauge,
		"When a beat last left Consul up to date, or 0.", float64(s.lastSuccess.Load()))
	p.Single("healthprobe_consul_failures_total", metrics.Counter,
		"Beats in which Consul refused a request or could not be reached.", float64(s.failures.Load()))
	p.Single("healthprobe_consul_refused", metrics.Gauge,
		"1 while Consul refuses the token.", metrics.Bool(s.refused.Load()))
	p.Single("healthprobe_cannot_tell", metrics.Gauge,
		"1 while the heartbeat has no verdict from the agent.", metrics.Bool(s.cannotTell.Load()))
	p.Family("healthprobe_agent_healthy", metrics.Gauge,
		"1 while the agent is healthy, and 0 while it is not. It is absent while the heartbeat cannot tell.")
	found := s.watcher.latest()
	for _, mode := range s.modes {
		if healthy, known := found.isHealthy(mode); known {
			p.Sample(metrics.Bool(healthy), metrics.Label{Name: "type", Value: string(mode)})
		}
	}
}
