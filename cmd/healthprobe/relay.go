package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strings"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/probe"
)

const relayUsage = `Usage: healthprobe relay --listen HOST:PORT [flags] TARGET

Answers plain HTTP and gRPC health checks with TARGET's status:
200 (healthy), 429 (cannot tell) or 503 (unhealthy).
` + daemonExitHelp + targetHelp

func runRelay(args []string) int {
	f := newFlags("relay", relayUsage)
	f.addExpectFlags()
	listen := f.String("listen", "", "serve at `HOST:PORT` (required)")
	livenessPath := f.String("liveness-path", "", "answer `PATH` as --liveness does")
	err := f.parse(args)
	if err == nil {
		err = validateRelayFlags(*listen, *livenessPath)
	}
	return f.serve(err, func(ctx context.Context, log *slog.Logger) error {
		ln, err := net.Listen("tcp", *listen)
		if err != nil {
			return fmt.Errorf("--listen: %w; free the address or choose another", err)
		}
		log.Info("serving", "address", ln.Addr().String())
		daemon.Ready(log)
		return probe.NewRelay(f.checker, f.onUnknown, *livenessPath, log).Serve(ctx, ln)
	})
}

func validateRelayFlags(listen, livenessPath string) error {
	_, port, _ := net.SplitHostPort(listen)
	if port == "" {
		return errors.New("relay needs --listen HOST:PORT")
	}
	isPlainPath := strings.HasPrefix(livenessPath, "/") && !strings.ContainsAny(livenessPath, "?#% ")
	if livenessPath != "" && !isPlainPath {
		return fmt.Errorf("--liveness-path %q is not a plain path, such as /live", livenessPath)
	}
	return nil
}
