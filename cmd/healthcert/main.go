// Command healthcert issues and renews a certificate from a Nomad cluster's
// agent CA that is good for the health endpoint and nothing else.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"syscall"
	"time"

	"github.com/smallstep/certificates/ca"
	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/cmd/healthcert/internal/stepenv"
	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/node"
)

// init keeps the settings of the "step" command from affecting healthcert. It is
// here and not in issuer/stepca, because it applies to the whole process.
func init() {
	stepenv.Restore()
	ca.DisableIdentity = true // or each new client would read $STEPPATH
}

func init() { runtime.LockOSThread() } // see daemon.OffMainThread

func main() { os.Exit(daemon.OffMainThread(run)) }

// run returns the exit code.
func run() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The version has the same form as healthgate's and healthprobe's.
	cli.VersionPrinter = func(c *cli.Context) { fmt.Println(c.App.Name, c.App.Version) }
	if err := runCommandLine(ctx, os.Args); err != nil {
		fmt.Fprintln(os.Stderr, "healthcert:", err)
		return exitCode(err)
	}
	return 0
}

func runCommandLine(ctx context.Context, args []string) error {
	app := newApp()
	if args[len(args)-1] == completionFlag {
		return app.RunContext(ctx, args) // an unfinished line is completed as it was typed
	}
	line := sortWords(app, args[1:])
	if isService(line) {
		readfile.ExpectPipes(ctx)
	} else {
		readfile.ExpectPipes(ctx, line.values()...)
	}
	err := app.RunContext(ctx, line.words())
	if mistake, ok := errors.AsType[usageError](err); ok && line.isOn("json") {
		return errors.Join(err, mistake.printJSON(line.command().Name))
	}
	return err
}

// isService reports whether the command runs until SIGTERM. Only other commands may wait for a pipe that a flag names.
func isService(line commandLine) bool {
	if line.command().Name == "renew" {
		return !line.isOn("once")
	}
	return line.isOn("watch")
}

func newApp() *cli.App {
	repeats := newRepeatCheck(nil)
	app := &cli.App{
		Name:  "healthcert",
		Usage: "issue a certificate that can check a Nomad agent's health and nothing else",
		Description: "\"healthcert help COMMAND\" lists a command's flags.\n" +
			"Exits 0 when done, 1 on a failure, 2 for wrong usage or config.",
		Version: daemon.Version(),
		Flags:   []cli.Flag{configFlag(), repeats},
		Before:  repeats.run,
		Commands: slices.Concat(
			[]*cli.Command{upCommand(), verifyCommand(), statusCommand(), fleetCommand(), downCommand(), packageCommand()},
			commandGroup("Certificates", delegateCommand(), issueCommand(), renewCommand(), revokeCommand()),
			commandGroup("Other set-up", bootstrapCommand(), configCommand(), trustCommand()),
		),
		Action: func(c *cli.Context) error {
			if name := c.Args().First(); name != "" {
				return usagef(c, "unknown command %q", name)
			}
			return usagef(c, "a command is required")
		},
		HideHelpCommand:           true, // sortWords has one that also knows subcommands
		EnableBashCompletion:      true,
		BashComplete:              printCompletions,
		DisableSliceFlagSeparator: true, // a path may hold a comma
		OnUsageError:              onUsageError,
		ExitErrHandler:            func(*cli.Context, error) {}, // exitCode chooses the exit code
	}
	for _, command := range app.Commands {
		addCommonBehavior(command)
	}
	return app
}

// addCommonBehavior gives a command and its subcommands their completions and the checks that all commands share.
func addCommonBehavior(command *cli.Command) {
	command.HideHelpCommand = true
	command.OnUsageError = onUsageError
	command.BashComplete = printCompletions
	repeats := newRepeatCheck(command.Flags)
	command.Flags = append(command.Flags, repeats)
	command.Before = func(c *cli.Context) error {
		if command.ArgsUsage != "" {
			return repeats.run(c)
		}
		return cmp.Or(repeats.run(c), refuseArguments(c))
	}
	for _, subcommand := range command.Subcommands {
		addCommonBehavior(subcommand)
	}
}

const (
	exitFailure = 1
	exitUsage   = 2 // also for a mistake in the config
)

func exitCode(err error) int {
	_, isInConfig := errors.AsType[*config.Error](err)
	_, isInFlags := errors.AsType[usageError](err)
	problem, isProblem := errors.AsType[*node.Problem](err)
	if isInConfig || isInFlags || (isProblem && problem.IsUsage) {
		return exitUsage
	}
	return exitFailure
}

// logger returns the log of a command that keeps running, or that a timer runs.
func logger() *slog.Logger { return slog.New(slog.NewTextHandler(os.Stderr, nil)) }

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

func timestamp(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return t.UTC().Format(time.RFC3339)
}
