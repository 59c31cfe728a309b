package main

import (
	"errors"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/verify"
)

func verifyCommand() *cli.Command {
	return &cli.Command{
		Name:        "verify",
		Usage:       "say whether the live node is well",
		Description: "Checks that the identities are confined, that the checker and the renewer work, and that the set-up still fits Nomad's config. It changes nothing. Exits 1 on a leak or a fault, and when it cannot tell.",
		Flags:       []cli.Flag{jsonFlag(), nomadConfigFlag("by default, those that bootstrap read")},
		Action:      runVerify,
	}
}

func runVerify(c *cli.Context) error {
	conf, err := loadConfig(c)
	if err != nil {
		return err
	}
	setup, err := record.LoadSetup(conf, record.Choices{NomadConfig: c.StringSlice("nomad-config")})
	if err != nil {
		return err
	}
	report, err := verify.Run(c.Context, conf, setup)
	if err != nil {
		return err
	}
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
