package heartbeat

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
)

// A connection is one loop's client for Consul.
type connection struct {
	options consul.Options
	log     *slog.Logger
	stats   *stats
	// onNewToken must have every check registered again. Consul copies a check to the
	// catalog with the token that registered it, which may be about to be deleted.
	onNewToken func()

	client *consul.Client // nil after a failure, so that the TLS files are read again
	token  string
	// fault is the trouble that was last logged.
	fault string
}

// use runs one beat, and logs and counts its failure.
func (c *connection) use(ctx context.Context, beat func(context.Context, *consul.Client) error) {
	err := c.open()
	if err == nil {
		err = c.client.Explain(ctx, beat(ctx, c.client))
	}
	if ctx.Err() != nil {
		return
	}
	c.stats.record(err)
	fault := describeFault(err)
	if fault != c.fault && err != nil {
		c.log.Warn(fault, "error", err)
	} else if fault != c.fault {
		c.log.Info("Consul takes updates again")
	}
	if c.fault = fault; err != nil {
		c.close()
	}
}

func (c *connection) open() error {
	token, err := c.options.CurrentToken()
	if err != nil {
		return err
	}
	if token != c.token {
		c.token = token
		c.close()
		c.onNewToken()
	}
	if c.client == nil {
		options := c.options
		options.Token, options.TokenFile = token, "" // so that a whole beat has the one token
		c.client, err = consul.New(options)
	}
	return err
}

func (c *connection) close() {
	if c.client != nil {
		c.client.Close()
		c.client = nil
	}
}

func describeFault(err error) string {
	switch status := consul.StatusOf(err); {
	case err == nil:
		return ""
	case status == http.StatusForbidden:
		return `Consul refuses the token; set CONSUL_HTTP_TOKEN_FILE to one with the policy from "healthcert config consul-policy"`
	case errors.Is(err, consul.ErrNoLeader):
		return `Consul has no leader, so DNS cannot follow the checks; see "consul operator raft list-peers -stale"`
	case status != 0:
		return "Consul refused a request, which will be tried again"
	case consul.IsSlow(err):
		return "Consul takes the connection and does not answer in time, so the checks get no update; see its log"
	}
	return "cannot reach Consul, so the checks get no update; check the CONSUL_* variables"
}

// stats are the heartbeat's metrics.
type stats struct {
	lastSuccess         atomic.Int64
	failures            atomic.Uint64
	refused, cannotTell atomic.Bool
}

func (s *stats) record(err error) {
	if s.refused.Store(consul.StatusOf(err) == http.StatusForbidden); err != nil {
		s.failures.Add(1)
	} else {
		s.lastSuccess.Store(time.Now().Unix())
	}
}

func (s *stats) write(p *metrics.Page) {
	p.Single("healthprobe_last_success_timestamp_seconds", metrics.Gauge, "When a beat last left Consul up to date, or 0.", float64(s.lastSuccess.Load()))
	p.Single("healthprobe_consul_failures_total", metrics.Counter, "Beats in which Consul refused a request or could not be reached.", float64(s.failures.Load()))
	p.Single("healthprobe_consul_refused", metrics.Gauge, "1 while Consul refuses the token.", metrics.Bool(s.refused.Load()))
	p.Single("healthprobe_cannot_tell", metrics.Gauge, "1 while the heartbeat has no verdict from the agent.", metrics.Bool(s.cannotTell.Load()))
}
