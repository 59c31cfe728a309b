package main

import (
	"cmp"
	"io"
	"log/slog"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/setup/systemd"
	"github.com/healthcert/healthcert/internal/setup/up"
)

func upCommand() *cli.Command {
	return &cli.Command{
		Name:  "up",
		Usage: "put the health checks on this running node",
		Description: "Looks at the node, writes what bootstrap writes, starts the units and verifies them. If that fails,\n" +
			"the node is put back as it was. Nomad and Consul are not restarted. Safe to run again.",
		Flags: append(setupFlags(),
			&cli.BoolFlag{Name: "no-start", Usage: "start nothing, and print each program's command line", DisableDefaultText: true},
			&cli.DurationFlag{Name: "wait", Usage: "the `DURATION` that starting and verifying may take", Value: up.DefaultWait},
			jsonFlag(),
		),
		Action: runUp,
	}
}

func runUp(c *cli.Context) error {
	setup, err := setupOptions(c)
	if err != nil {
		return err
	} else if c.Duration("wait") <= 0 {
		return usagef(c, "--wait must be above zero")
	}
	o := up.Options{Options: setup, UnitConfig: config.DefaultPath, NoStart: c.Bool("no-start"), Wait: c.Duration("wait")}
	result, err := up.Up(c.Context, o, textOutput(c), warningLogger())
	if c.Bool("json") {
		err = cmp.Or(err, printJSON(result))
	}
	return err
}

func downCommand() *cli.Command {
	return &cli.Command{
		Name:        "down",
		Usage:       "take the health checks off this node",
		Description: "Stops the units, and takes our checks and our service out of Consul. A healthy agent stays in DNS.",
		Flags: []cli.Flag{
			&cli.BoolFlag{Name: "purge", Usage: "also remove the config, the identities and the delegate", DisableDefaultText: true},
			&cli.PathFlag{Name: "state-dir", Usage: "the state `DIR`, for when the config is broken or gone"},
			dryRunFlag(),
			jsonFlag(),
		},
		Action: runDown,
	}
}

func runDown(c *cli.Context) error {
	o := up.DownOptions{
		ConfigPath: configPath(c), StateDir: c.Path("state-dir"), Systemd: systemd.Local(), UnitConfig: config.DefaultPath,
		Purge: c.Bool("purge"), DryRun: c.Bool("dry-run"),
	}
	result, err := up.Down(c.Context, o, textOutput(c), warningLogger())
	if c.Bool("json") {
		err = cmp.Or(err, printJSON(result))
	}
	return err
}

// warningLogger leaves out the lines of progress, which the summary repeats.
func warningLogger() *slog.Logger {
	return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// textOutput returns where the text for people goes. Under --json, standard output holds the JSON alone.
func textOutput(c *cli.Context) io.Writer {
	if c.Bool("json") {
		return os.Stderr
	}
	return os.Stdout
}
