package main

import (
	"cmp"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/fleet"
)

func fleetCommand() *cli.Command {
	return &cli.Command{
		Name:  "fleet",
		Usage: "show how each node with a Nomad agent stands in Consul",
		Description: "Each node is ok, unhealthy, unwatched (its heartbeat is silent or cannot tell) or unchecked (it has\n" +
			"no healthcert). Exits 1 unless all are ok. It needs only the CONSUL_* variables, and changes nothing.",
		Flags:  []cli.Flag{jsonFlag()},
		Action: runFleet,
	}
}

func runFleet(c *cli.Context) error {
	warnConfigIgnored(c)
	report, err := fleet.Survey(c.Context, consul.FromEnvironment(os.Getenv), logger())
	if err != nil {
		return err
	}
	if c.Bool("json") {
		err = printJSON(report)
	} else {
		err = report.Print(os.Stdout)
	}
	return cmp.Or(err, report.Problem())
}
