// Command healthgate lets a confined identity ask a Nomad agent for the routes
// of its role, such as the health route, and for nothing else.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/gate"
	"github.com/healthcert/healthcert/internal/gate/keycopy"
)

const usage = `Usage: healthgate [--config FILE] [--copy-from DIR | --copy-to DIR]

Serves TLS with a Nomad agent's certificate, and lets confined identities ask
the agent for its health, its metrics or its public signing keys, and for nothing
else. It follows changes to its files by itself; SIGHUP reads them at once.
Exits 0 when stopped, 1 on a failure, 2 for wrong usage or config.
`

// stopGrace is how long a stop waits for a file that hangs.
const stopGrace = time.Second

func init() { runtime.LockOSThread() } // see daemon.OffMainThread

func main() {
	os.Exit(daemon.OffMainThread(func() int { return run(os.Args[1:]) }))
}

func run(args []string) int {
	flags := flag.NewFlagSet("healthgate", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	path := flags.String("config", "",
		"the config `FILE` (default: $"+gateconfig.PathVariable+", else "+gateconfig.DefaultPath+")")
	*path = cmp.Or(os.Getenv(gateconfig.PathVariable), gateconfig.DefaultPath) // set here, so that --help omits it
	copyFrom := flags.String("copy-from", "", "read the agent's certificate, key and CA from copies in `DIR`")
	copyTo := flags.String("copy-to", "", "serve nothing, and keep those copies in `DIR`")
	showVersion := flags.Bool("version", false, "print the version")
	conflict := daemon.RefuseRepeatedFlags(flags)
	err := cmp.Or(flags.Parse(args), conflict())
	if err == nil && flags.NArg() > 0 {
		err = fmt.Errorf("unexpected argument %q", flags.Arg(0))
	} else if err == nil && *copyFrom != "" && *copyTo != "" {
		err = errors.New("--copy-from and --copy-to cannot be given together")
	}
	switch {
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(usage, daemon.FlagHelp(flags))
		return 0
	case err != nil:
		fmt.Fprintf(os.Stderr, "healthgate: %v; see \"healthgate --help\"\n", err)
		return 2
	case *showVersion:
		fmt.Println("healthgate", daemon.Version())
		return 0
	}

	err = serve(*path, *copyFrom, *copyTo)
	if err == nil {
		return 0
	}
	fmt.Fprintln(os.Stderr, "healthgate:", err)
	if _, isConfig := errors.AsType[*hclfile.Error](err); isConfig {
		return 2
	}
	return 1
}

func serve(path, copyFrom, copyTo string) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	daemon.UseOneCore() // which also bounds what a flood of requests can take of the node
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)

	go daemon.TrimMemory(ctx, time.Second)
	log := slog.New(slog.NewTextHandler(os.Stderr, nil))
	readfile.ExpectPipes(ctx)
	if copyTo != "" {
		return daemon.UntilStopped(ctx, stopGrace, log, func() error {
			return keycopy.Run(ctx, path, copyTo, reload, log)
		})
	}
	var g *gate.Gate
	err := daemon.UntilStopped(ctx, stopGrace, log, func() (err error) {
		g, err = gate.Start(path, copyFrom, log)
		return err
	})
	if err != nil || ctx.Err() != nil {
		return err
	}
	daemon.Ready(log)
	return g.Run(ctx, reload)
}
