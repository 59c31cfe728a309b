// Package jwks is the key publisher. It serves the public keys with which Nomad signs workload
// identities to Vault and Consul, which cannot present a certificate to fetch them. Whoever
// answers for these keys can log in as any job, so the publisher trusts only a Nomad server's gate.
package jwks

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe"
)

const (
	// DefaultTimeout is how long one gate may take. A follower that has lost its leader
	// has found another by then, so the next gate can answer.
	DefaultTimeout = 3 * time.Second

	maxConns = 256
)

// Options are the flags of "healthprobe jwks".
type Options struct {
	// Gates are asked in turn.
	Gates []probe.Checker
	// Listen is HOST:PORT. It may be empty if systemd passes a socket.
	Listen                  string
	TLSCertFile, TLSKeyFile string
	MetricsListen           network.HostPort
}

// ParseGates returns a copy of base for each different target.
func ParseGates(base probe.Checker, targets []string) (gates []probe.Checker, err error) {
	switch {
	case len(targets) == 0:
		return nil, errors.New("jwks needs the gate of at least one Nomad server, as gate://HOST:PORT")
	case base.Credentials.CAFile == "" || base.Credentials.CertFile == "":
		return nil, errors.New("jwks needs --identity DIR, or --ca-file, --cert-file and --key-file")
	case base.ServerName != "" && !strings.HasPrefix(base.ServerName, "server."):
		return nil, fmt.Errorf("--server-name %q is not server.REGION.DOMAIN; "+
			"only a Nomad server may answer for the keys", base.ServerName)
	}
	for _, target := range targets {
		base.Target, err = probe.ParseTarget(target)
		if err != nil {
			return nil, err
		}
		if !base.Target.IsGate() || strings.Contains(target, "?") {
			return nil, fmt.Errorf("jwks asks only gates, and %q is not gate://HOST:PORT or gate+unix:///PATH", target)
		}
		if err := base.Validate(); err != nil {
			return nil, err
		}
		if !slices.ContainsFunc(gates, func(g probe.Checker) bool { return g.Target == base.Target }) {
			gates = append(gates, base)
		}
	}
	return gates, nil
}

// Run serves until ctx ends.
func Run(ctx context.Context, o Options, log *slog.Logger) error {
	listeners, err := o.listen(log)
	if err != nil {
		return err
	}
	p := newPublisher(ctx, o.Gates, log)
	server := daemon.NewServer(p, maxConns)
	server.WriteTimeout = daemon.ReadTimeout + 2*p.longest // a path under the issuer's takes two fetches
	defer server.Stop(time.Second)
	failed := make(chan error, len(listeners))
	for _, ln := range listeners {
		log.Info("serving", "address", ln.Addr().String())
		go func() {
			err := server.Serve(ln)
			failed <- fmt.Errorf("accepting connections on %s: %w", ln.Addr(), err)
		}()
	}
	var scrapes metrics.Listener
	defer scrapes.Close()
	if err := scrapes.Set(o.MetricsListen, p.writeMetrics); err != nil {
		return err
	}
	daemon.Ready(log)
	go p.pollGates()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}
