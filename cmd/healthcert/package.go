package main

import (
	"fmt"
	"os"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/node"
)

// packageCommand holds what the deb and the rpm run, and what their build runs.
// It is hidden, because operators have no need of it.
func packageCommand() *cli.Command {
	return &cli.Command{
		Name:      "package",
		Usage:     "steps for the deb and rpm packages, which may change in any release",
		ArgsUsage: "STEP",
		Hidden:    true,
		Action:    func(c *cli.Context) error { return usagef(c, "give one STEP") },
		Subcommands: []*cli.Command{
			{
				Name:   "after-install",
				Usage:  "create the users, and restart the units that were running",
				Action: func(c *cli.Context) error { return localPackage(c).AfterInstall(c.Context) },
			},
			{
				Name:  "first-boot",
				Usage: "run bootstrap with the arguments in bootstrap.args, and enable the units",
				Flags: []cli.Flag{&cli.IntFlag{
					Name: "patience", Usage: "the `SECONDS` to keep trying for", Value: 60,
					EnvVars: []string{"HEALTHCERT_PATIENCE"},
				}},
				Action: func(c *cli.Context) error {
					patience := time.Duration(c.Int("patience")) * time.Second
					return localPackage(c).FirstBoot(c.Context, patience, firstBootRequest)
				},
			},
			{
				Name:   "before-remove",
				Usage:  "take the node down, and disable the units",
				Action: func(c *cli.Context) error { return localPackage(c).BeforeRemove(c.Context) },
			},
			{Name: "man", Usage: "print the man page", Action: printManPage},
			{Name: "fish", Usage: "print the completions for fish", Action: printFishCompletions},
		},
	}
}

func localPackage(c *cli.Context) node.Package {
	host := localHost(os.Stdout)
	host.UnitConfig = configPath(c)
	return node.Package{Host: host, StateDir: config.DefaultStateDir}
}

// firstBootRequest reads the flags in bootstrap.args as "healthcert bootstrap" does. It refuses the flags with
// which bootstrap would succeed without setting up what the packaged units use. It checks for them after
// parsing, so that it knows every spelling, and does not mistake a flag's value for a flag.
func firstBootRequest(args []string) (node.Request, error) {
	var request node.Request
	command := bootstrapCommand()
	command.HideHelp = true
	command.Flags = append(command.Flags, configFlag())
	command.OnUsageError = func(c *cli.Context, err error, _ bool) error { return usagef(c, "bootstrap.args: %w", err) }
	command.Before = refuseArguments
	command.Action = func(c *cli.Context) (err error) {
		if given := givenFlags(c, "config", "dry-run", "undo", "dev"); len(given) > 0 {
			return fmt.Errorf("--%s has no place at first boot; remove it from bootstrap.args", given[0])
		}
		request, err = setupRequest(c, node.FirstBoot)
		request.CommandLine = nil // os.Args is "package first-boot", which no fix should repeat
		return err
	}
	app := newApp()
	app.Commands = []*cli.Command{command}
	app.EnableBashCompletion = false
	err := app.Run(append([]string{app.Name, command.Name}, args...))
	return request, err
}
