package main

import (
	"context"
	"log/slog"

	"github.com/healthcert/healthcert/internal/probe/jwks"
)

const jwksUsage = `Usage: healthprobe jwks [flags] GATE...

Serves Nomad's workload identity keys to Vault or Consul. Each GATE is a Nomad
server's, as gate://HOST:PORT, and they are asked in turn.
` + daemonExitHelp

func runJWKS(args []string) int {
	f := newConnectionFlags("jwks", jwksUsage, jwks.DefaultTimeout)
	var o jwks.Options
	f.StringVar(&o.Listen, "listen", "", "serve at `HOST:PORT` (required, unless systemd passes a socket)")
	f.StringVar(&o.TLSCertFile, "tls-cert-file", "",
		"the certificate `FILE` for HTTPS (required, except on a privileged loopback port)")
	f.StringVar(&o.TLSKeyFile, "tls-key-file", "", "the key `FILE` for HTTPS")
	f.Func("metrics-listen", "serve Prometheus metrics at `HOST:PORT`", hostPort(&o.MetricsListen))
	targets, err := f.parseConnection(args)
	if err == nil {
		o.Gates, err = jwks.ParseGates(f.checker, targets)
	}
	if err == nil {
		err = o.Validate()
	}
	return f.serve(err, func(ctx context.Context, log *slog.Logger) error { return jwks.Run(ctx, o, log) })
}
