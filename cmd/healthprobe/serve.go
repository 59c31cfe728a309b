package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"syscall"

	"github.com/healthcert/healthcert/internal/daemon"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/internal/probe/relay"
)

func runRelay(args []string) int {
	f := newFlags("relay")
	listen := f.String("listen", "", "")
	err := f.parse(args)
	if _, port, _ := net.SplitHostPort(*listen); err == nil && port == "" {
		err = errors.New("relay needs --listen HOST:PORT")
	}
	return serve(err, func(ctx context.Context, log *slog.Logger) error {
		ln, err := net.Listen("tcp", *listen)
		if err != nil {
			return fmt.Errorf("--listen: %w; free the address or choose another", err)
		}
		ready(log, "serving", slog.String("address", ln.Addr().String()))
		return relay.New(f.checker, f.onUnknown, log).Serve(ctx, ln)
	})
}

func runHeartbeat(args []string) int {
	f := newFlags("heartbeat")
	o := heartbeat.Options{Consul: consul.Options{}.WithEnvironment()}
	f.DurationVar(&o.Interval, "interval", heartbeat.DefaultInterval, "")
	f.DurationVar(&o.TTL, "ttl", heartbeat.DefaultTTL, "")
	err := f.parse(args)
	if o.Checker, o.OnUnknown = f.checker, f.onUnknown; err == nil {
		err = o.Validate()
	}
	return serve(err, func(ctx context.Context, log *slog.Logger) error {
		// Consul may start later, but a wrong address or TLS file is better told now.
		client, err := consul.New(o.Consul)
		if err != nil {
			return err
		}
		ready(log, "beating", slog.String("consul", client.Address()))
		heartbeat.Run(ctx, o, log)
		return nil
	})
}

// serve runs a command that lasts until it is stopped, unless its flags were wrong.
func serve(usageErr error, run func(context.Context, *slog.Logger) error) int {
	if printHelpOrVersion(usageErr) {
		return 0
	} else if usageErr != nil {
		fmt.Fprintf(os.Stderr, "healthprobe: %v%s\n", usageErr, seeHelp)
		return 2
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Changed files are noticed unasked, and an on_renew hook that asks must do no harm.
	signal.Ignore(syscall.SIGHUP)
	if err := run(ctx, slog.New(slog.NewTextHandler(os.Stderr, nil))); err != nil {
		fmt.Fprintln(os.Stderr, "healthprobe:", err)
		return 1
	}
	return 0
}

func ready(log *slog.Logger, message string, where slog.Attr) {
	log.Info(message, where)
	daemon.Ready(log)
}
