package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/probe"
)

func runRelay(args []string) int {
	f := newFlags("relay")
	listen, livenessPath := f.String("listen", "", ""), f.String("liveness-path", "", "")
	err := f.parse(args)
	if _, port, _ := net.SplitHostPort(*listen); err == nil && port == "" {
		err = errors.New("relay needs --listen HOST:PORT")
	} else if err == nil && *livenessPath != "" && (!strings.HasPrefix(*livenessPath, "/") || strings.ContainsAny(*livenessPath, "?#% ")) {
		err = fmt.Errorf("--liveness-path %q is not a plain path, such as /live", *livenessPath)
	}
	return serve(err, func(ctx context.Context, log *slog.Logger) error {
		ln, err := net.Listen("tcp", *listen)
		if err != nil {
			return fmt.Errorf("--listen: %w; free the address or choose another", err)
		}
		log.Info("serving", "address", ln.Addr().String())
		daemon.Ready(log)
		return probe.NewRelay(f.checker, f.onUnknown, *livenessPath, log).Serve(ctx, ln)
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
	readfile.ExpectPipes(ctx)
	if err := run(ctx, slog.New(slog.NewTextHandler(os.Stderr, nil))); err != nil {
		fmt.Fprintln(os.Stderr, "healthprobe:", err)
		return 1
	}
	return 0
}
