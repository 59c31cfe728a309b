package jwks

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/policy"
)

const (
	// maxDocument is room for about 2,000 keys. Nomad makes one a month.
	maxDocument = 1 << 20
	// electionTime is how long a fetch keeps retrying servers that answer 500. Every server
	// does so from the moment that the leader dies until it has noticed.
	electionTime = 5 * time.Second
	// retryPause is the wait between those retries.
	retryPause = 250 * time.Millisecond
	// pollInterval is how often every gate is tried without a request. Vault may not ask for weeks,
	// and a fault should show in the metrics before the next key is needed.
	pollInterval = 30 * time.Second
)

// Callers are not authenticated, so these errors name no address.
var (
	errNoGate      = errors.New("no Nomad server's gate answered; the log of healthprobe jwks says why")
	errNoDiscovery = errors.New("Nomad has no discovery document until its servers set oidc_issuer")
	errNotIssuer   = errors.New("that path is not under the one in Nomad's oidc_issuer")
)

var errAgentFailed = errors.New("the agent answered 500")

// A publisher fetches a document for each request, and keeps none.
type publisher struct {
	// running ends when the publisher stops. A fetch is shared, so it does not end with any one request.
	running context.Context
	log     *slog.Logger
	gates   []*gate
	// longest is how long a fetch can take.
	longest time.Duration
	// first is the index of the gate that answered last.
	first atomic.Int64
	calls singleflight.Group

	served, failed atomic.Uint64
}

// A gate is the healthgate of one Nomad server.
type gate struct {
	probe.Checker
	up, down atomic.Bool // both are false until the gate has been asked
}

func newPublisher(running context.Context, checkers []probe.Checker, log *slog.Logger) *publisher {
	p := &publisher{running: running, log: log, longest: electionTime}
	for _, c := range checkers {
		p.gates = append(p.gates, &gate{Checker: c})
		p.longest += c.Timeout
	}
	return p
}

// fetch joins the fetch of that path that is under way, or starts one.
// So the gates see one request at a time however many callers there are.
func (p *publisher) fetch(ctx context.Context, path string) ([]byte, error) {
	done := p.calls.DoChan(path, func() (any, error) { return p.askInTurn(path) })
	select {
	case shared := <-done:
		return shared.Val.([]byte), shared.Err
	case <-ctx.Done():
	case <-time.After(p.longest + time.Second): // reading the identity has stalled
	}
	return nil, errNoGate
}

// askInTurn returns the document from the first gate that serves it, starting with the gate that answered last.
func (p *publisher) askInTurn(path string) ([]byte, error) {
	start := time.Now()
	for {
		first := int(p.first.Load())
		mayBeElecting := false
		for n := range p.gates {
			i := (first + n) % len(p.gates)
			document, err := p.ask(p.gates[i], path)
			if err == nil || errors.Is(err, errNoDiscovery) {
				p.first.Store(int64(i))
				return document, err
			}
			mayBeElecting = mayBeElecting || errors.Is(err, errAgentFailed)
		}
		if !mayBeElecting || time.Since(start) > electionTime {
			return nil, errNoGate
		}
		time.Sleep(retryPause)
	}
}

// ask asks one gate, and logs it when the gate starts or stops working.
func (p *publisher) ask(g *gate, path string) ([]byte, error) {
	reply, err := g.FetchFromServer(p.running, path, maxDocument)
	switch {
	case err != nil:
	case reply.Status == http.StatusNotFound && path != policy.JWKS.Path():
		return nil, errNoDiscovery
	case reply.Status == http.StatusInternalServerError:
		err = fmt.Errorf("%w %.200q", errAgentFailed, reply.Body)
	case reply.Status != http.StatusOK || !json.Valid(reply.Body):
		err = fmt.Errorf("the agent answered %d %.200q", reply.Status, reply.Body)
	}
	wasUp := g.up.Swap(err == nil)
	wasDown := g.down.Swap(err != nil)
	if err == nil && !wasUp {
		p.log.Info("a gate serves the keys", "gate", g.Target.String())
	} else if err != nil && !wasDown && p.running.Err() == nil {
		p.log.Warn("a gate does not serve the keys", "gate", g.Target.String(), "cause", err)
	}
	return reply.Body, err
}

// pollGates tries every gate at each pollInterval, for the log and the metrics.
func (p *publisher) pollGates() {
	tick := time.Tick(pollInterval)
	for {
		for _, g := range p.gates {
			_, _ = p.ask(g, policy.JWKS.Path()) // ask records the outcome
		}
		select {
		case <-tick:
		case <-p.running.Done():
			return
		}
	}
}

func (p *publisher) writeMetrics(page *metrics.Page) {
	page.Family("healthprobe_jwks_requests_total", metrics.Counter,
		"Requests for a document, by whether it was served or every gate failed.")
	page.Sample(float64(p.served.Load()), metrics.Label{Name: "result", Value: "served"})
	page.Sample(float64(p.failed.Load()), metrics.Label{Name: "result", Value: "failed"})
	page.Family("healthprobe_jwks_gate_up", metrics.Gauge, "Whether a gate served the keys when it was last asked.")
	for _, g := range p.gates {
		page.Sample(metrics.Bool(g.up.Load()), metrics.Label{Name: "gate", Value: g.Target.String()})
	}
}
