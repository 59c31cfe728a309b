package main

import (
	"context"
	"log/slog"

	"github.com/healthcert/healthcert/internal/probe/jwks"
)

func runJWKS(args []string) int {
	f := newConnectionFlags("jwks", jwks.DefaultTimeout)
	var o jwks.Options
	f.StringVar(&o.Listen, "listen", "", "")
	f.StringVar(&o.TLSCertFile, "tls-cert-file", "", "")
	f.StringVar(&o.TLSKeyFile, "tls-key-file", "", "")
	f.Func("metrics-listen", "", hostPort(&o.MetricsListen))
	targets, err := f.parseConnection(args)
	if err == nil {
		o.Gates, err = jwks.ParseGates(f.checker, targets)
	}
	if err == nil {
		err = o.Validate()
	}
	return serve(err, func(ctx context.Context, log *slog.Logger) error { return jwks.Run(ctx, o, log) })
}
