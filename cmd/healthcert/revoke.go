package main

import (
	"errors"
	"fmt"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/renewer"
)

func revokeCommand() *cli.Command {
	return &cli.Command{
		Name:      "revoke",
		Usage:     "make this node's gate refuse a certificate, and tell the CA",
		ArgsUsage: "NAME | --serial SERIAL",
		Description: "With NAME, it covers the identity's earlier certificates too, and issues a successor on a new key.\n" +
			"Other nodes' gates need their own \"revoke --serial\".",
		Flags:  []cli.Flag{&cli.StringFlag{Name: "serial", Usage: "a leaf's or a delegate's `SERIAL`, in hex"}},
		Action: runRevoke,
	}
}

func runRevoke(c *cli.Context) error {
	if byName := c.NArg() == 1; c.NArg() > 1 || byName == c.IsSet("serial") {
		return usagef(c, "give one identity's NAME, or --serial")
	}
	conf, err := loadConfig(c)
	if err != nil {
		return err
	}
	entries, err := entriesToRevoke(c, conf)
	if err != nil {
		return err
	}
	// Update the deny list first and tell the CA last, so that the gate refuses the
	// certificate even if the CA is down.
	if err := renewer.Deny(c.Context, conf, entries); err != nil {
		return err
	}
	for _, e := range entries {
		fmt.Printf("denied %s in %s\n", e.Serial, conf.Gate.DenyFile)
	}
	var issueErr error
	if c.NArg() == 1 {
		n, err := renewer.New(conf, logger(), c.Args().First())
		if issueErr = err; err == nil {
			issueErr = printOutcomes(n.Issue(c.Context))
		}
	}
	return errors.Join(issueErr, tellCA(c, conf, entries))
}

// tellCA asks the CA to revoke each entry. Only a failure for the first is an error,
// because an earlier issuer may have signed the others.
func tellCA(c *cli.Context, conf *config.Config, entries []denylist.Entry) error {
	for i, e := range entries {
		switch told, err := renewer.RevokeAtCA(c.Context, conf, e.Serial, logger()); {
		case err != nil && i == 0:
			return fmt.Errorf(`this node's gate refuses %s, but the CA was not told: %w. Try again with "healthcert revoke --serial %[1]s"`, e.Serial, err)
		case err != nil:
			logger().Warn("this node's gate refuses the certificate, but the CA did not revoke it; an earlier issuer may have signed it", "serial", e.Serial, "error", err)
		case told:
			fmt.Printf("revoked %s at the CA\n", e.Serial)
		}
	}
	return nil
}

func entriesToRevoke(c *cli.Context, conf *config.Config) ([]denylist.Entry, error) {
	if c.IsSet("serial") {
		serial, err := denylist.ParseSerial(c.String("serial"))
		if err != nil {
			return nil, usagef(c, "--serial: %w", err)
		}
		entries, err := renewer.EntriesForSerial(conf, serial)
		if err == nil && entries[0].Expires.IsZero() {
			logger().Warn("that is none of this node's certificates, so the entry stays until you remove it; check that you gave hex, since step prints decimal", "serial", serial)
		}
		return entries, err
	}
	identities, err := conf.Select(c.Args().First())
	if err != nil {
		return nil, err
	}
	return renewer.EntriesForIdentity(identities[0])
}
