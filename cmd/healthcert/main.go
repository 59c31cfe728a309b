// Command healthcert issues and renews a certificate from a Nomad cluster's
// agent CA that is good for the health endpoint and nothing else.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/node"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	cli.VersionPrinter = func(c *cli.Context) { fmt.Println(c.App.Name, c.App.Version) } // the same form as healthgate and healthprobe
	app := newApp()
	err := app.RunContext(ctx, flagsFirst(app, os.Args))
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "healthcert:", err)
		os.Exit(exitCode(err))
	}
}

func newApp() *cli.App {
	app := &cli.App{
		Name:        "healthcert",
		Usage:       "issue a certificate that can check a Nomad agent's health and nothing else",
		Description: "Exits 0 when done, 1 on a failure, 2 for wrong usage or config.",
		Version:     daemon.Version(),
		Flags:       []cli.Flag{configFlag()},
		Commands: []*cli.Command{
			upCommand(),
			downCommand(),
			bootstrapCommand(),
			delegateCommand(),
			issueCommand(),
			renewCommand(),
			statusCommand(),
			verifyCommand(),
			fleetCommand(),
			revokeCommand(),
			configCommand(),
			trustCommand(),
			packageCommand(),
		},
		Action: func(c *cli.Context) error {
			switch name := c.Args().First(); name {
			case "":
				return usagef(c, "a command is required")
			case "help":
				return cli.ShowAppHelp(c)
			default:
				return usagef(c, "unknown command %q", name)
			}
		},
		HideHelpCommand:           true,
		EnableBashCompletion:      true,
		BashComplete:              completeFlags(nil),
		DisableSliceFlagSeparator: true, // a path may hold a comma
		OnUsageError:              onUsageError,
		CommandNotFound:           printHelpDespiteArgument,
		ExitErrHandler:            func(*cli.Context, error) {}, // main chooses the exit code
	}
	for _, command := range app.Commands {
		command.OnUsageError, command.HideHelpCommand = onUsageError, true
		command.BashComplete = completeFlags(command.BashComplete)
		if command.ArgsUsage == "" {
			command.Before = refuseArguments
		}
	}
	return app
}

func exitCode(err error) int {
	_, inConfig := errors.AsType[*config.Error](err)
	_, inFlags := errors.AsType[usageError](err)
	if problem, ok := errors.AsType[*node.Problem](err); inConfig || inFlags || ok && problem.IsUsage {
		return 2
	}
	return 1
}

func logger() *slog.Logger { return slog.New(slog.NewTextHandler(os.Stderr, nil)) }

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}
