package gate

import (
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// A decision is the gate's verdict on a handshake or a request, as metrics label it.
type decision string

const (
	allowed     decision = "allowed"
	noHandshake decision = "handshake" // no certificate, not TLS, or gone before the end
	untrusted   decision = "untrusted"
	expired     decision = "expired"
	notConfined decision = "not_confined"
	notAllowed  decision = "not_allowed"
	revoked     decision = "revoked"
	malformed   decision = "malformed"
	wrongPath   decision = "path"
	wrongMethod decision = "method"
	wrongQuery  decision = "query"
)

// logInterval is the least time between two log lines about one kind of refusal or failure.
const logInterval = 10 * time.Second

// stats holds the gate's metrics, and logs the events that they count. The maps never get new keys.
type stats struct {
	log       *slog.Logger
	decisions map[decision]*counter
	results   map[protocol.Result]*counter
	broken    map[part]*atomic.Bool
	latency   *metrics.Histogram
	evicted   *atomic.Uint64
	// previous is true while the agent accepts only the previous certificate or CA file.
	previous atomic.Bool
	// expires is the end of the gate's certificate, in Unix seconds.
	expires atomic.Int64
	// denied and onCRLs count revoked serials.
	denied, onCRLs atomic.Int64
}

type counter struct {
	total    atomic.Uint64
	loggedAt atomic.Pointer[time.Time]
}

// mayLog reports whether it is time for another line about this counter.
func (c *counter) mayLog() bool {
	last, now := c.loggedAt.Load(), time.Now()
	isDue := last == nil || now.Sub(*last) >= logInterval
	return isDue && c.loggedAt.CompareAndSwap(last, &now)
}

func counters[K comparable](keys ...K) map[K]*counter {
	m := map[K]*counter{}
	for _, key := range keys {
		m[key] = new(counter)
	}
	return m
}

func newStats(log *slog.Logger, evicted *atomic.Uint64) *stats {
	const ms = time.Millisecond
	return &stats{
		log:     log,
		evicted: evicted,
		decisions: counters(allowed, noHandshake, untrusted, expired, notConfined, notAllowed, revoked,
			malformed, wrongPath, wrongMethod, wrongQuery),
		results: counters(protocol.FromAgent, protocol.AgentDown, protocol.AgentTimeout, protocol.GateError),
		latency: metrics.NewHistogram(ms, 5*ms, 25*ms, 100*ms, 500*ms, 1000*ms, 2500*ms, 5000*ms, 10000*ms),
		broken: map[part]*atomic.Bool{
			configPart: {}, credentialsPart: {}, identityCAPart: {}, nodeCAPart: {}, denyPart: {}, crlPart: {},
		},
	}
}

func (s *stats) refused(d decision, from, detail string) {
	const longest = 512 // the detail quotes a stranger's certificate
	c := s.decisions[d]
	total := c.total.Add(1)
	if c.mayLog() {
		s.log.Warn("refused", "reason", d, "from", from, "detail", detail[:min(len(detail), longest)], "total", total)
	}
}

func (s *stats) asked(a answer, took time.Duration) {
	s.latency.Observe(took)
	c := s.results[a.result]
	total := c.total.Add(1)
	if a.result != protocol.FromAgent && c.mayLog() {
		s.log.Warn(strings.TrimSpace(string(a.body)), "result", a.result, "total", total)
	}
}

// usingPrevious records why the agent refuses the newest certificate, or nil once it accepts it.
func (s *stats) usingPrevious(why error) {
	wasUsing := s.previous.Swap(why != nil)
	switch {
	case why != nil && !wasUsing:
		s.log.Warn("the new certificate or CA file does not work with the agent yet, "+
			"so the previous one is in use; reload Nomad", "error", why)
	case why == nil && wasUsing:
		s.log.Info("the new certificate and CA file work with the agent")
	}
}

// serving records the content that requests now see.
func (s *stats) serving(c content) {
	leaf := c.creds.pair.Leaf()
	s.expires.Store(leaf.NotAfter.Unix())
	s.denied.Store(int64(c.denied.Len()))
	s.onCRLs.Store(int64(c.store.Len()))
	s.log.Info("serving", "listen", c.config.Gate.Listen, "agent", c.config.Agent.Address,
		"certificate", revocation.SerialOf(leaf), "expires", leaf.NotAfter.Format(time.RFC3339),
		"roots", len(c.creds.roots), "identities", len(c.config.Gate.Allowed),
		"denied", c.denied.Len(), "on_crls", c.store.Len())
}

// loaded records that a part has failed to load, or loads again.
func (s *stats) loaded(p part, err error) {
	s.broken[p].Store(err != nil)
	switch {
	case errors.Is(err, errCAsDropped), errors.Is(err, errOwnNodeOnly):
		s.log.Error("reload failed", "part", p, "error", err)
	case err != nil:
		s.log.Error("reload failed; still serving with the last good one", "part", p, "error", err)
	default:
		s.log.Info("reload works again", "part", p)
	}
}

func (s *stats) write(p *metrics.Page) {
	p.Family("healthgate_decisions_total", metrics.Counter,
		"Requests allowed, and requests and handshakes refused, by reason.")
	writeCounters(p, "reason", s.decisions)
	p.Family("healthgate_upstream_requests_total", metrics.Counter, "Requests to the agent, by result.")
	writeCounters(p, "result", s.results)
	p.Histogram("healthgate_upstream_duration_seconds", "Time that the agent took to answer or fail.", s.latency)
	p.Single("healthgate_upstream_previous_credential", metrics.Gauge,
		"1 while the agent accepts only the previous certificate or CA file.", metrics.Bool(s.previous.Load()))
	p.Single("healthgate_connections_evicted_total", metrics.Counter,
		"Connections closed to make room for newer ones.", float64(s.evicted.Load()))
	p.Single("healthgate_certificate_expiry_timestamp_seconds", metrics.Gauge,
		"When the certificate that the gate serves expires.", float64(s.expires.Load()))
	p.Single("healthgate_denied_serials", metrics.Gauge, "Serials on the deny list.", float64(s.denied.Load()))
	p.Single("healthgate_crl_serials", metrics.Gauge, "Serials that CRLs have listed.", float64(s.onCRLs.Load()))
	p.Family("healthgate_reload_failing", metrics.Gauge,
		"1 while a part's files are broken and its last good content is in use.")
	for _, name := range slices.Sorted(maps.Keys(s.broken)) {
		p.Sample(metrics.Bool(s.broken[name].Load()), metrics.Label{Name: "part", Value: string(name)})
	}
}

func writeCounters[K ~string](p *metrics.Page, label string, counters map[K]*counter) {
	for _, key := range slices.Sorted(maps.Keys(counters)) {
		p.Sample(float64(counters[key].total.Load()), metrics.Label{Name: label, Value: string(key)})
	}
}
