package main

import (
	"errors"
	"fmt"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/renewer"
)

func revokeCommand() *cli.Command {
	return &cli.Command{
		Name:      "revoke",
		Usage:     "make this node's gate refuse a certificate and tell the CA, or add it to a CRL for every gate",
		ArgsUsage: "NAME | --serial SERIAL | --crl FILE",
		Description: "With NAME, it covers the identity's earlier certificates too, and issues a successor on a new key.\n" +
			"With --crl, it runs where the agent CA's key lives, needs no config, and changes only that file.",
		Flags: []cli.Flag{
			&cli.StringSliceFlag{Name: "serial", Usage: "a leaf's or a delegate's `SERIAL`, in hex; repeatable"},
			&cli.PathFlag{Name: "crl", Usage: "the CRL `FILE` to add to"},
			&cli.StringSliceFlag{Name: "cert", TakesFile: true, KeepSpace: true, Usage: "with --crl, a delegate's certificate `FILE`; repeatable"},
			&cli.BoolFlag{Name: "new", Usage: "with --crl, start the first CRL", DisableDefaultText: true},
			&cli.PathFlag{Name: "ca-cert", Usage: "with --crl, the agent CA's certificate `FILE`"},
			&cli.PathFlag{Name: "ca-key", Usage: "with --crl, the agent CA's key `FILE`"},
			&cli.PathFlag{Name: "ca-key-password-file", Usage: "a `FILE` with the password of --ca-key"},
		},
		Action: runRevoke,
	}
}

func runRevoke(c *cli.Context) error {
	if c.IsSet("crl") {
		return revokeInCRL(c)
	}
	for _, flag := range []string{"cert", "new", "ca-cert", "ca-key", "ca-key-password-file"} {
		if c.IsSet(flag) {
			return usagef(c, "--%s needs --crl", flag)
		}
	}
	if byName := c.NArg() == 1; c.NArg() > 1 || byName == c.IsSet("serial") {
		return usagef(c, "give one identity's NAME, or --serial")
	}
	conf, err := loadConfig(c)
	if err != nil {
		return err
	}
	revocations, err := entriesToRevoke(c, conf)
	if err != nil {
		return err
	}
	entries := slices.Concat(revocations...)
	// Update the deny list first and tell the CA last, so that the gate refuses the
	// certificate even if the CA is down.
	if err := renewer.Deny(c.Context, conf, entries); err != nil {
		return err
	}
	for _, e := range entries {
		fmt.Printf("denied %s in %s\n", e.Serial, conf.Gate.DenyFile)
	}
	missed := renewer.CheckNoneMissed(conf, c.Args().First(), entries, logger())
	var issueErr error
	if c.NArg() == 1 {
		n, err := renewer.New(conf, logger(), c.Args().First())
		if issueErr = err; err == nil {
			issueErr = printOutcomes(n.Issue(c.Context))
		}
	}
	errs := []error{missed, issueErr}
	for _, entries := range revocations {
		errs = append(errs, tellCA(c, conf, entries))
	}
	return errors.Join(errs...)
}

// tellCA asks the CA to revoke each entry. Only a failure for the first is an error,
// because an earlier issuer may have signed the others.
func tellCA(c *cli.Context, conf *config.Config, entries []revocation.Entry) error {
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

// entriesToRevoke returns the deny list entries for each serial, or for the named identity.
func entriesToRevoke(c *cli.Context, conf *config.Config) (revocations [][]revocation.Entry, err error) {
	if c.NArg() == 1 {
		identities, err := conf.Select(c.Args().First())
		if err != nil {
			return nil, err
		}
		entries, err := renewer.EntriesForIdentity(identities[0])
		return [][]revocation.Entry{entries}, err
	}
	serials, err := serialFlags(c)
	if err != nil {
		return nil, err
	}
	for _, serial := range serials {
		entries, err := renewer.EntriesForSerial(conf, serial)
		if err != nil {
			return nil, err
		} else if entries[0].Expires.IsZero() {
			logger().Warn("that is none of this node's certificates, so the entry stays until you remove it; check that you gave hex, since step prints decimal", "serial", serial)
		}
		revocations = append(revocations, entries)
	}
	return revocations, nil
}

func serialFlags(c *cli.Context) (serials []revocation.Serial, err error) {
	for _, text := range c.StringSlice("serial") {
		serial, err := revocation.ParseSerial(text)
		if err != nil {
			return nil, usagef(c, "--serial: %w", err)
		}
		serials = append(serials, serial)
	}
	return serials, nil
}
