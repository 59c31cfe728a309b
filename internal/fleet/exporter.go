package fleet

import (
	"cmp"
	"context"
	"log/slog"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
)

// A scrape waits for Consul for only part of the scraper's time, so that
// a silent Consul does not look like a dead exporter. The default is Prometheus's.
const (
	defaultScrapeTimeout = 10 * time.Second
	consulsShare         = 0.8
)

// Export serves the fleet as Prometheus metrics until ctx ends. Each scrape reads the catalog, and nothing is kept.
func Export(ctx context.Context, o Options, at network.HostPort, log *slog.Logger) error {
	// Consul may start later, but a wrong address or TLS file should be reported now.
	if _, err := consul.New(o.Consul); err != nil {
		return err
	}
	e := exporter{Options: o, log: log}
	var listener metrics.Listener
	if err := listener.Set(at, func(p *metrics.Page) { e.scrape(ctx, p) }); err != nil {
		return err
	}
	defer listener.Close()
	log.Info("serving the fleet's metrics", "address", at)
	daemon.Ready(log)
	<-ctx.Done()
	return nil
}

type exporter struct {
	Options
	log *slog.Logger
	// logged keeps the log from repeating itself. The listener makes one page at a time.
	logged string
}

func (e *exporter) scrape(ctx context.Context, p *metrics.Page) {
	timeout := min(cmp.Or(max(p.Timeout, 0), defaultScrapeTimeout), daemon.WriteTimeout)
	ctx, cancel := context.WithTimeout(ctx, time.Duration(consulsShare*float64(timeout)))
	defer cancel()
	report, err := Survey(ctx, e.Options)
	incomplete := cmp.Or(err, report.incomplete())
	p.Single("healthcert_fleet_up", metrics.Gauge,
		"1 if Consul has shown the whole fleet for this scrape.", metrics.Bool(incomplete == nil))
	report.writeMetrics(p)

	complaint := report.Doubt
	if incomplete != nil {
		complaint = incomplete.Error()
	}
	switch complaint {
	case e.logged:
	case "":
		e.log.Info("Consul shows the whole fleet again")
	default:
		e.log.Warn(complaint)
	}
	e.logged = complaint
}

func (r Report) writeMetrics(p *metrics.Page) {
	label := func(name, value string) metrics.Label { return metrics.Label{Name: name, Value: value} }
	family := func(name, help string, write func(n Node, node metrics.Label)) {
		p.Family(name, metrics.Gauge, help)
		for _, n := range r.Nodes {
			write(n, label("node", string(n.Name)))
		}
	}
	expiry := func(name, help string, end func(Node) End) {
		family(name, help, func(n Node, node metrics.Label) {
			if !end(n).IsZero() {
				p.Sample(float64(end(n).Until.Unix()), node)
			}
		})
	}
	family("healthcert_fleet_node", "1 for the state that a node is in.", func(n Node, node metrics.Label) {
		p.Sample(1, node, label("state", string(n.State)))
	})
	family("healthcert_fleet_cause", "1 for each thing that is wrong with a node.", func(n Node, node metrics.Label) {
		for _, f := range n.findings {
			p.Sample(1, node, label("state", string(f.cause.state())), label("cause", string(f.cause)))
		}
	})
	family("healthcert_fleet_verify_https_client", "1 if the agent runs with it on.", func(n Node, node metrics.Label) {
		if n.VerifyHTTPSClient != "" {
			p.Sample(metrics.Bool(n.VerifyHTTPSClient == nomad.On), node)
		}
	})
	expiry("healthcert_fleet_agent_expiry_timestamp_seconds", "When the certificate that the agent has loaded expires.",
		func(n Node) End { return n.AgentExpires })
	expiry("healthcert_fleet_ca_expiry_timestamp_seconds", "When the delegate or a CA in use first expires.",
		func(n Node) End { return n.CAExpires })
	expiry("healthcert_fleet_identity_expiry_timestamp_seconds", "When the heartbeat's identity expires.",
		func(n Node) End { return n.identityExpires })
}
