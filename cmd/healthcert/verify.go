package main

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/check"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:  "verify",
		Usage: "say whether the live node is well",
		Description: "Checks that the identities are confined, that the checker and the renewer work, and that the\n" +
			"set-up still fits Nomad's config. It changes nothing.\n" +
			"Exits 1 on a leak or a fault, and when it cannot tell.",
		Flags:  []cli.Flag{jsonFlag(), nomadConfigFlag("by default, those that set-up read")},
		Action: runVerify,
	}
}

func runVerify(c *cli.Context) error {
	findings, err := localHost(os.Stdout).Verify(c.Context, configPath(c), c.StringSlice("nomad-config"))
	if err != nil {
		return err
	}
	report := check.NewReport(findings)
	if c.Bool("json") {
		err = printJSON(report)
	} else {
		err = report.Print(os.Stdout)
	}
	if err == nil && !report.OK {
		err = errors.New("not every check passed; each says why")
	}
	return err
}
