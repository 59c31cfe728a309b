// Package relay answers plain HTTP and plain gRPC health checks with the status
// of one fixed target. Callers are not authenticated, so nothing of their request
// is passed on, and they learn nothing but the status.
package relay

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/healthcert/healthcert/internal/daemon"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/grpchealth"
)

const (
	maxConns    = 256
	maxStreams  = 8
	bufferBytes = 64 << 10
)

// A Relay serves one target's status.
type Relay struct {
	onUnknown probe.Outcome
	// longest is how long a check can take.
	longest time.Duration

	checks  singleflight.Group
	session *probe.Session // used only within checks
}

// New returns a relay that answers onUnknown when it cannot tell.
func New(c probe.Checker, onUnknown probe.Outcome, log *slog.Logger) *Relay {
	return &Relay{onUnknown: onUnknown, longest: c.Timeout + probe.FallbackTimeout, session: probe.NewSession(c, log)}
}

// Serve answers on ln until ctx ends, and then finishes the checks under way.
func (r *Relay) Serve(ctx context.Context, ln net.Listener) error {
	server := daemon.NewServer(r, maxConns)
	server.WriteTimeout = daemon.ReadTimeout + r.longest
	server.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, WriteByteTimeout: daemon.ReadTimeout,
		MaxReceiveBufferPerConnection: bufferBytes, MaxReceiveBufferPerStream: bufferBytes,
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

// ServeHTTP answers every path alike.
func (r *Relay) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	if grpchealth.IsCall(request) {
		grpchealth.Serve(w, request, func() grpchealth.Status {
			return [...]grpchealth.Status{
				probe.Healthy: grpchealth.Serving, probe.Unknown: grpchealth.Unknown, probe.Unhealthy: grpchealth.NotServing,
			}[r.check(request.Context()).Or(r.onUnknown)]
		})
		return
	}
	// OPTIONS is what HAProxy sends unless told otherwise.
	if m := request.Method; m != http.MethodGet && m != http.MethodHead && m != http.MethodOptions {
		w.Header().Set("Allow", "GET, HEAD, OPTIONS")
		http.Error(w, "only GET, HEAD and OPTIONS are allowed", http.StatusMethodNotAllowed)
		return
	}
	outcome := r.check(request.Context())
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader([...]int{
		probe.Healthy: http.StatusOK, probe.Unknown: http.StatusTooManyRequests, probe.Unhealthy: http.StatusServiceUnavailable,
	}[outcome.Or(r.onUnknown)])
	fmt.Fprintln(w, outcome)
}

// check joins the check under way or starts one, so that the target sees one
// request at a time however many callers there are.
func (r *Relay) check(ctx context.Context) probe.Outcome {
	done := r.checks.DoChan("", func() (any, error) { return r.session.Check().Outcome, nil })
	select {
	case shared := <-done:
		return shared.Val.(probe.Outcome)
	case <-ctx.Done():
	}
	// The caller has left, or has only closed its sending half as "nc" does. A
	// short wait serves the second without letting the first pile up.
	select {
	case shared := <-done:
		return shared.Val.(probe.Outcome)
	case <-time.After(250 * time.Millisecond):
		panic(http.ErrAbortHandler)
	}
}
