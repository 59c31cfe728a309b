package main

import (
	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/node"
)

func upCommand() *cli.Command {
	return &cli.Command{
		Name:  "up",
		Usage: "put the health checks on this running node",
		Description: "Checks the node, writes what bootstrap writes, starts the units and verifies them.\n" +
			"If they do not work, the node is put back as it was. Nomad and Consul are not restarted.\n" +
			"Safe to run again: a flag that is left out keeps its earlier value.",
		Flags: append(setupFlags(jsonFlag()), flagGroup("Starting:",
			switchFlag("no-start", "start nothing, and print each program's command line"),
			&cli.DurationFlag{Name: "wait", Usage: "the `DURATION` allowed for starting", Value: node.DefaultWait},
		)...),
		Action: runUp,
	}
}

func runUp(c *cli.Context) error {
	warnPasswordIgnored(c)
	if c.Bool("no-start") {
		warnIgnored(c, "wait", "--no-start starts nothing to wait for")
	}
	r, err := setupRequest(c, node.Up)
	if err != nil {
		return err
	}
	if c.Duration("wait") <= 0 {
		return usagef(c, "--wait must be above zero")
	}
	r.NoStart, r.Wait = c.Bool("no-start"), c.Duration("wait")
	return changeNode(c, r)
}

func downCommand() *cli.Command {
	return &cli.Command{
		Name:  "down",
		Usage: "take the health checks off this node",
		Description: "Stops the units, and takes healthcert's checks and service out of Consul.\n" +
			"A healthy agent stays in DNS.",
		Flags: []cli.Flag{
			&cli.StringSliceFlag{Name: "checker", Usage: "remove only this `KIND` of checker"},
			switchFlag("purge", "also remove the config, identities and delegate"),
			&cli.PathFlag{Name: "state-dir", Usage: "the state `DIR`, if the config is broken or gone"},
			dryRunFlag(),
			jsonFlag(),
		},
		Action: runDown,
	}
}

func downRequest(c *cli.Context) node.Request {
	return node.Request{
		Goal: node.Down, ConfigPath: configPath(c), StateDir: c.Path("state-dir"), DryRun: c.Bool("dry-run"),
	}
}

func runDown(c *cli.Context) error {
	if err := atMostOne(c, "checker", "purge"); err != nil {
		return err
	}
	r := downRequest(c)
	if c.Bool("purge") {
		r.Goal = node.Purge
	}
	kinds, err := parseCheckers(c, c.StringSlice("checker"))
	if err != nil {
		return err
	}
	r.Kinds = kinds
	return changeNode(c, r)
}
