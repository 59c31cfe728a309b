package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/fleet"
	"github.com/healthcert/healthcert/internal/network"
)

func fleetCommand() *cli.Command {
	return &cli.Command{
		Name:      "fleet",
		Usage:     "list every Nomad agent in Consul, with its problems and warnings",
		ArgsUsage: "[NODE]",
		Description: "Each node is ok, warning (something will break), unchecked (it has no healthcert), unwatched\n" +
			"(its heartbeat is silent or cannot tell) or unhealthy. With NODE, it shows that node and what to do.\n" +
			"Exits 1 unless all are ok. It needs only the CONSUL_* variables, and changes nothing.",
		Flags: []cli.Flag{
			jsonFlag(),
			&cli.StringFlag{Name: "datacenter", Usage: "read the Consul datacenter `NAME`", DefaultText: "the local one"},
			&cli.DurationFlag{
				Name: "silent-after", Usage: "call a node unwatched after this `DURATION` without a report; keep it above 15m",
				Value: fleet.DefaultSilentAfter,
			},
			&cli.StringFlag{Name: "listen", Usage: "keep serving Prometheus metrics at `HOST:PORT`"},
		},
		Action: runFleet,
	}
}

func runFleet(c *cli.Context) error {
	warnConfigIgnored(c)
	o := fleet.Options{Consul: consul.FromEnvironment(os.Getenv), SilentAfter: c.Duration("silent-after")}
	o.Consul.Datacenter = c.String("datacenter")
	switch {
	case o.SilentAfter <= 0:
		return usagef(c, "--silent-after must be above zero, not %s", o.SilentAfter)
	case c.IsSet("datacenter") && o.Consul.Datacenter == "":
		return usagef(c, "--datacenter is empty")
	case c.NArg() > 1:
		return usagef(c, "unexpected argument %q; give at most one node", c.Args().Get(1))
	case c.IsSet("listen"):
		return exportFleet(c, o)
	}

	report, err := fleet.Survey(c.Context, o)
	if report.Doubt != "" {
		warnings().Warn(report.Doubt)
	}
	if err == nil && c.Args().Present() {
		report, err = report.Only(c.Args().First())
	}
	return cmp.Or(printFleet(c, report), err, fleetProblem(c, report))
}

func printFleet(c *cli.Context, report fleet.Report) error {
	switch {
	case c.Bool("json"):
		return printJSON(report)
	case c.Args().Present():
		return report.PrintNodes(os.Stdout)
	}
	return report.PrintTable(os.Stdout)
}

func fleetProblem(c *cli.Context, report fleet.Report) error {
	problem := report.Problem()
	if c.Args().Present() && errors.Is(problem, fleet.ErrNotOK) {
		return fmt.Errorf("the node's state is %s", report.Nodes[0].State)
	}
	return problem
}

func exportFleet(c *cli.Context, o fleet.Options) error {
	at, err := network.ParseHostPort(c.String("listen"))
	if err != nil {
		return usagef(c, "--listen %q is not HOST:PORT, as in 127.0.0.1:4655", c.String("listen"))
	}
	if c.Bool("json") || c.Args().Present() {
		return usagef(c, "--listen serves every node as metrics, so it takes neither --json nor a node")
	}
	return fleet.Export(c.Context, o, at, logger())
}
