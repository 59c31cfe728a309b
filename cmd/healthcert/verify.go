package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/check"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:  "verify",
		Usage: "check that this node works, and say how to fix what does not",
		Description: "Checks that the identities are confined, that the checker and the renewer work, and that the\n" +
			"set-up still fits Nomad's config. Prints each problem with its fix, and changes nothing.\n" +
			"Exits 1 on a leak or a fault, and when it cannot tell.",
		Flags: []cli.Flag{
			switchFlag("all", "print a table of every check"),
			jsonFlag(),
			nomadConfigFlag(),
		},
		Action: runVerify,
	}
}

func runVerify(c *cli.Context) error {
	findings, err := localHost(os.Stdout).Verify(c.Context, configPath(c), c.StringSlice("nomad-config"))
	if err != nil {
		if c.Bool("json") {
			return errors.Join(err, printJSON(check.ReportOfError(err)))
		}
		return err
	}
	report := check.NewReport(findings)
	switch {
	case c.Bool("json"):
		err = printJSON(report)
	case c.Bool("all"):
		err = report.Print(os.Stdout)
	default:
		_, err = fmt.Print(check.Summary(findings))
	}
	switch {
	case err != nil:
	case !report.OK:
		err = errors.New(check.Verdict(findings))
	case !c.Bool("json"):
		_, err = fmt.Println(check.Verdict(findings))
	}
	return err
}
