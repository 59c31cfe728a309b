// Package relay answers plain HTTP and plain gRPC health checks with the status
// of one fixed target. Callers are not authenticated, so they choose nothing,
// learn nothing but the status, and can hold only so much.
package relay

import (
	"context"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/grpchealth"
)

const (
	maxHeaderBytes = 8 << 10
	maxStreams     = 8
	bufferBytes    = 64 << 10
	readTimeout    = 5 * time.Second
	idleTimeout    = 90 * time.Second
)

// A Relay serves one target's status.
type Relay struct {
	onUnknown probe.Outcome
	// longest is how long a check can take.
	longest time.Duration

	mu      sync.Mutex
	flight  *flight
	session *probe.Session // used only by the flight's goroutine
}

// A flight is one check, shared by all who ask while it lasts.
type flight struct {
	done    chan struct{}
	outcome probe.Outcome
}

// New returns a relay that answers onUnknown when it cannot tell.
func New(c probe.Checker, onUnknown probe.Outcome, log *slog.Logger) *Relay {
	return &Relay{onUnknown: onUnknown, longest: c.Timeout + probe.FallbackTimeout, session: probe.NewSession(c, log)}
}

// Serve answers on ln until ctx ends, and then finishes the checks under way.
func (r *Relay) Serve(ctx context.Context, ln net.Listener) error {
	server := &http.Server{
		Handler:        r,
		Protocols:      new(http.Protocols),
		MaxHeaderBytes: maxHeaderBytes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   readTimeout + r.longest,
		IdleTimeout:    idleTimeout,
		HTTP2: &http.HTTP2Config{
			MaxConcurrentStreams: maxStreams, MaxReadFrameSize: 16 << 10, WriteByteTimeout: readTimeout,
			MaxReceiveBufferPerConnection: bufferBytes, MaxReceiveBufferPerStream: bufferBytes,
		},
		// "OPTIONS *" would be answered 200 whatever the target's health.
		DisableGeneralOptionsHandler: true,
		// Strangers must not be able to fill the log.
		ErrorLog: slog.NewLogLogger(slog.DiscardHandler, slog.LevelError),
	}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(&boundedListener{Listener: ln}) }()
	defer server.Close()
	select {
	case err := <-failed:
		return fmt.Errorf("accepting connections on %s: %w", ln.Addr(), err)
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), r.longest)
	defer cancel()
	_ = server.Shutdown(drain) // Close ends whoever is left
	return nil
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
	r.mu.Lock()
	if r.flight == nil {
		r.flight = &flight{done: make(chan struct{})}
		go r.fly(r.flight)
	}
	f := r.flight
	r.mu.Unlock()
	select {
	case <-f.done:
		return f.outcome
	case <-ctx.Done():
	}
	// The caller has left, or has only closed its sending half as "nc" does. A
	// short wait serves the second without letting the first pile up.
	select {
	case <-f.done:
		return f.outcome
	case <-time.After(250 * time.Millisecond):
		panic(http.ErrAbortHandler)
	}
}

func (r *Relay) fly(f *flight) {
	f.outcome = r.session.Check().Outcome
	r.mu.Lock()
	r.flight = nil
	r.mu.Unlock()
	close(f.done)
}
