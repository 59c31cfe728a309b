package main

import (
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/demo"
	"github.com/healthcert/healthcert/internal/node"
)

func bootstrapCommand() *cli.Command {
	return &cli.Command{
		Name:  "bootstrap",
		Usage: "write the files that up writes, and start nothing",
		Description: "Writes the config file, the delegate, the identity and the checker's config, and prints the\n" +
			"remaining steps. Safe to run again: a flag that is left out keeps its earlier value.",
		Flags: append(setupFlags(), flagGroup("Without setting up:",
			switchFlag("undo", `do what "healthcert down" does`),
			switchFlag("dev", "run a demonstration on loopback, with a throwaway CA"),
		)...),
		Action: runBootstrap,
	}
}

func runBootstrap(c *cli.Context) error {
	switch {
	case c.Bool("dev") && len(c.LocalFlagNames()) > 1:
		return usagef(c, "--dev takes no other flag")
	case c.Bool("dev"):
		warnConfigIgnored(c)
		return demo.Run(c.Context, os.Stdout)
	case c.Bool("undo"):
		return runUndo(c)
	}
	warnPasswordIgnored(c)
	r, err := setupRequest(c, node.Provision)
	if err != nil {
		return err
	}
	return changeNode(c, r)
}

func runUndo(c *cli.Context) error {
	for _, flag := range c.LocalFlagNames() {
		if flag != "undo" && flag != "state-dir" && flag != "dry-run" {
			warnIgnored(c, flag, "--undo removes what was recorded")
		}
	}
	return changeNode(c, downRequest(c))
}
