package main

import (
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/renewer"
)

func issueCommand() *cli.Command {
	return &cli.Command{
		Name:      "issue",
		Usage:     "issue every identity now, or those named",
		ArgsUsage: "[NAME...]",
		Action: func(c *cli.Context) error {
			identities, err := loadIdentities(c, c.Args().Slice()...)
			if err != nil {
				return err
			}
			return printOutcomes(identities.Issue(c.Context))
		},
	}
}

func renewCommand() *cli.Command {
	return &cli.Command{
		Name:        "renew",
		Usage:       "renew each identity that is missing, due or invalid",
		Description: "Runs until SIGTERM, and reads the config again when it changes and on SIGHUP.",
		Flags:       []cli.Flag{switchFlag("once", "make one pass and exit")},
		Action:      runRenew,
	}
}

func runRenew(c *cli.Context) error {
	if c.Bool("once") {
		return renewOnce(c)
	}
	if err := useIssuerEnv(c); err != nil {
		return err
	}
	daemon.UseOneCore()
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	return renewer.Serve(c.Context, configPath(c), reload, logger())
}

func renewOnce(c *cli.Context) error {
	identities, err := loadIdentities(c)
	if err != nil {
		return err
	}
	outcomes, err := identities.Once(c.Context)
	conf := identities.Config()
	// A pass with nothing due creates no state file, unless the node is up: verify then needs a sign of a renewer.
	record, _ := node.ReadRecord(conf.StateDir, conf) // renewal does not depend on the record
	issued := slices.ContainsFunc(outcomes, func(o renewer.Outcome) bool { return o.Changed })
	if err := renewer.NoteOnce(conf, issued || record.Up); err != nil {
		logger().Warn(`cannot write the state file, so "healthcert verify" cannot see that this ran`, "error", err)
	}
	return printOutcomes(outcomes, err)
}

func loadIdentities(c *cli.Context, labels ...string) (*renewer.Identities, error) {
	conf, err := loadConfig(c)
	if err != nil {
		return nil, err
	}
	return renewer.New(conf, logger(), labels...)
}

func printOutcomes(outcomes []renewer.Outcome, err error) error {
	for _, o := range outcomes {
		if o.Changed {
			fmt.Printf("%s: issued %s, serial %s, expires %s\n", o.Name, o.URI, o.Serial, timestamp(o.Expires))
		} else if o.Err == nil {
			fmt.Printf("%s: not due until %s\n", o.Name, timestamp(o.NextRenewal))
		}
	}
	return err
}
