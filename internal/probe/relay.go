package probe

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/probe/grpchealth"
)

// These limit what callers can make a relay hold in memory.
const (
	relayMaxConns    = 256
	relayMaxStreams  = 8
	relayFrameBytes  = 16 << 10
	relayBufferBytes = 64 << 10
)

// A Relay answers plain HTTP and plain gRPC health checks with the status of one fixed target. Callers are not
// authenticated, so nothing of their request is passed on, and they learn nothing but the status.
type Relay struct {
	// longest is how long a check can take.
	longest time.Duration

	// livenessPath is "" if there is none.
	livenessPath     string
	health, liveness *sharedCheck
}

// NewRelay returns a relay. On livenessPath, unless that is "", it counts any answer from the target as healthy.
func NewRelay(c Checker, onUnknown OnUnknown, livenessPath string, log *slog.Logger) *Relay {
	r := &Relay{longest: c.Timeout + FallbackTimeout, livenessPath: livenessPath}
	r.health = newSharedCheck(c, onUnknown, log)
	c.Liveness = true
	c.Expect = Expectation{}
	r.liveness = newSharedCheck(c, onUnknown, log.With("path", livenessPath))
	return r
}

// Serve answers on ln until ctx ends, and then finishes the checks under way.
func (r *Relay) Serve(ctx context.Context, ln net.Listener) error {
	server := daemon.NewServer(r, relayMaxConns)
	server.WriteTimeout = daemon.ReadTimeout + r.longest
	server.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams:          relayMaxStreams,
		MaxReadFrameSize:              relayFrameBytes,
		MaxReceiveBufferPerConnection: relayBufferBytes,
		MaxReceiveBufferPerStream:     relayBufferBytes,
		WriteByteTimeout:              daemon.ReadTimeout,
	}
	server.Protocols = new(http.Protocols)
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(ln) }()
	defer server.Stop(r.longest)
	select {
	case err := <-failed:
		return fmt.Errorf("accepting connections on %s: %w", ln.Addr(), err)
	case <-ctx.Done():
		return nil
	}
}

// ServeHTTP answers every path alike, except for the liveness path.
func (r *Relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if grpchealth.IsCall(request) {
		grpchealth.Serve(w, request, func() grpchealth.Status {
			outcome := r.health.run(request.Context())
			return grpcStatusOf(outcome.Or(r.health.onUnknown))
		})
		return
	}
	// OPTIONS is what HAProxy sends unless told otherwise.
	if m := request.Method; m != http.MethodGet && m != http.MethodHead && m != http.MethodOptions {
		w.Header().Set("Allow", "GET, HEAD, OPTIONS")
		http.Error(w, "only GET, HEAD and OPTIONS are allowed", http.StatusMethodNotAllowed)
		return
	}
	check := r.health
	if r.livenessPath != "" && request.URL.Path == r.livenessPath {
		check = r.liveness
	}
	outcome := check.run(request.Context())
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(httpStatusOf(outcome.Or(check.onUnknown)))
	fmt.Fprintln(w, outcome)
}

func grpcStatusOf(outcome Outcome) grpchealth.Status {
	switch outcome {
	case Healthy:
		return grpchealth.Serving
	case Unhealthy:
		return grpchealth.NotServing
	}
	return grpchealth.Unknown
}

func httpStatusOf(outcome Outcome) int {
	switch outcome {
	case Healthy:
		return http.StatusOK
	case Unhealthy:
		return http.StatusServiceUnavailable
	}
	return http.StatusTooManyRequests // which Consul's HTTP check takes for a warning
}

// A sharedCheck is one kind of check, for any number of callers.
type sharedCheck struct {
	calls   singleflight.Group
	session *Session // used only within calls
	// onUnknown decides the caller's status when the check cannot tell.
	onUnknown Outcome
}

func newSharedCheck(c Checker, onUnknown OnUnknown, log *slog.Logger) *sharedCheck {
	return &sharedCheck{session: NewSession(c, log), onUnknown: onUnknown.For(c)}
}

// run joins the check under way or starts one, so that the target sees one
// request at a time however many callers there are.
func (c *sharedCheck) run(ctx context.Context) Outcome {
	done := c.calls.DoChan("", func() (any, error) { return c.session.Check().Outcome, nil })
	return daemon.Await(ctx, done).Val.(Outcome)
}
