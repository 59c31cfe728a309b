package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
)

// The exit codes of relay, heartbeat and jwks, besides 0.
const (
	exitFailure = 1
	exitUsage   = 2
)

// runDaemon runs a long-lived command off the main thread, so that a hung mount cannot make it ignore SIGTERM.
func runDaemon(command func(args []string) int, args []string) int {
	return daemon.OffMainThread(func() int { return command(args) })
}

// serve calls run with a context that ends on SIGINT or SIGTERM, and returns the exit code.
// If usageErr is not nil, serve reports that instead.
func (f *flags) serve(usageErr error, run func(context.Context, *slog.Logger) error) int {
	if f.printHelpOrVersion(usageErr) {
		return 0
	}
	if usageErr != nil {
		fmt.Fprintf(os.Stderr, "healthprobe: %v%s\n", usageErr, seeHelp)
		return exitUsage
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// Changed files are noticed without a signal. An on_renew hook that sends SIGHUP anyway must not end the process.
	signal.Ignore(syscall.SIGHUP)
	readfile.ExpectPipes(ctx)
	if err := run(ctx, slog.New(slog.NewTextHandler(os.Stderr, nil))); err != nil {
		fmt.Fprintln(os.Stderr, "healthprobe:", err)
		return exitFailure
	}
	return 0
}
