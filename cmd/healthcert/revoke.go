package main

import (
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/internal/renewer"
	"github.com/healthcert/healthcert/issuer"
)

func revokeCommand() *cli.Command {
	return &cli.Command{
		Name:      "revoke",
		Usage:     "revoke a certificate on this node and at the CA, or in a CRL for every node",
		ArgsUsage: "NAME | --serial SERIAL | --crl FILE | --forget SERIAL",
		Description: "With NAME, it covers the identity's earlier certificates too, and issues a successor on a new key.\n" +
			"On a host with no gate, it exits 1 unless a CA has been told, and prints the command that is left to run.\n" +
			"With --crl, it runs where the agent CA's key lives, needs no config, and changes only that file.",
		Flags: append([]cli.Flag{
			&cli.StringSliceFlag{Name: "serial", Usage: "revoke an identity or delegate by its `SERIAL`, in hex"},
			&cli.StringSliceFlag{Name: "forget", Usage: "undo the revocation of `SERIAL`"},
		}, flagGroup("In a CRL, where the agent CA's key is:",
			&cli.PathFlag{Name: "crl", Usage: "the CRL `FILE` to change"},
			&cli.PathFlag{Name: "ca-cert", Usage: "the agent CA's certificate `FILE`"},
			&cli.PathFlag{Name: "ca-key", Usage: "the agent CA's key `FILE`"},
			caKeyPasswordFlag(),
			pathsFlag("cert", "revoke the certificate in `FILE`, or the node's delegate that signed it"),
			switchFlag("new", "create the CRL"),
		)...),
		Action: runRevoke,
	}
}

func runRevoke(c *cli.Context) error {
	isRevocation := c.NArg() > 0 || c.IsSet("serial") || c.IsSet("cert") || c.IsSet("new")
	if c.IsSet("forget") && isRevocation {
		return usagef(c, "--forget cannot be combined with a revocation; run two commands")
	}
	if c.IsSet("crl") {
		return revokeInCRL(c)
	}
	if given := givenFlags(c, "cert", "new", "ca-cert", "ca-key", "ca-key-password-file"); len(given) > 0 {
		return usagef(c, "--%s needs --crl", given[0])
	}
	hasSerials := c.IsSet("serial") || c.IsSet("forget")
	namesOneIdentity := c.NArg() == 1 && !hasSerials
	namesOnlySerials := c.NArg() == 0 && hasSerials
	if !namesOneIdentity && !namesOnlySerials {
		return usagef(c, "give one identity's NAME, or --serial")
	}
	serials, err := serialFlags(c, "serial", "forget")
	if err != nil {
		return err
	}
	conf, err := loadConfig(c)
	if err != nil {
		return err
	}
	if c.IsSet("forget") {
		forgotten, err := renewer.Forget(c.Context, conf, serials, warnings())
		for _, serial := range forgotten {
			fmt.Printf("forgot %s, so this node no longer refuses it\n", serial)
		}
		return err
	}
	return revokeHere(c, conf, serials)
}

// revokeHere revokes the serials, or the identity that the command names.
func revokeHere(c *cli.Context, conf *config.Config, serials []revocation.Serial) error {
	name := c.Args().First()
	revocations, err := entriesToRevoke(c, conf, serials)
	if err != nil {
		return err
	}
	entries := slices.Concat(revocations...)
	// The deny list comes first and the CA last, so that the gate refuses the
	// certificate even if the CA is down. The list also puts the successor on a new key.
	if err := renewer.Deny(c.Context, conf, entries); err != nil {
		return err
	}
	for _, e := range entries {
		fmt.Printf("denied %s in %s\n", e.Serial, conf.Gate.DenyFile)
	}
	missed := renewer.CheckNoneMissed(conf, name, entries, warnings())
	issueErr := issueSuccessor(c, conf)
	if !conf.HasGate() {
		return errors.Join(missed, revokeAtOtherGates(c, conf, entries, issueErr))
	}
	if issueErr != nil && conf.Issuer.Local == nil {
		return errors.Join(missed, fmt.Errorf("%w\nThis node's gate refuses the certificate. The CA was not told, "+
			`since every other gate would then refuse its checker. To tell it, run "healthcert revoke%s"`,
			issueErr, asFlags("serial", serialsOf(entries))))
	}
	errs := []error{missed, issueErr}
	for _, entries := range revocations {
		errs = append(errs, tellCA(c, conf, serialsOf(entries)))
	}
	isFromAgentCA := conf.Issuer.Local != nil && conf.NodeCAFile == ""
	if name != "" && isFromAgentCA {
		fmt.Printf("If other nodes' gates allow this identity, they still admit it. %s\n", crlStep(conf, serialsOf(entries)))
	}
	return errors.Join(errs...)
}

// issueSuccessor replaces the named identity and runs its on_renew. A host with no
// gate also replaces whatever a serial has revoked, before any gate can hear of that.
func issueSuccessor(c *cli.Context, conf *config.Config) error {
	if c.NArg() == 0 && conf.HasGate() {
		return nil
	}
	identities, err := renewer.New(conf, warnings(), c.Args().Slice()...)
	if err != nil {
		return err
	}
	if c.NArg() == 0 {
		return printOutcomes(identities.Once(c.Context))
	}
	return printOutcomes(identities.Issue(c.Context))
}

// An untoldSerial is one that the CA has not revoked. err is nil if the issuer records no revocations.
type untoldSerial struct {
	serial revocation.Serial
	err    error
}

// revokeEachAtCA asks the CA to revoke each serial, and returns those that it did not. If that includes the first,
// it returns only the first, and asks no further. An earlier issuer may have signed any of the others.
func revokeEachAtCA(c *cli.Context, conf *config.Config, serials []revocation.Serial) (untold []untoldSerial) {
	for i, serial := range serials {
		told, err := renewer.RevokeAtCA(c.Context, conf, serial, warnings())
		if told {
			fmt.Printf("revoked %s at the CA\n", serial)
			continue
		}
		untold = append(untold, untoldSerial{serial, err})
		if i == 0 {
			break
		}
	}
	return untold
}

// tellCA asks the CA to revoke what this node's gate refuses already. Only a failure for the first serial is an error.
func tellCA(c *cli.Context, conf *config.Config, serials []revocation.Serial) error {
	for _, u := range revokeEachAtCA(c, conf, serials) {
		switch {
		case u.err != nil && u.serial == serials[0]:
			step := fmt.Sprintf(`Try again with "healthcert revoke%s"`, asFlags("serial", serials))
			if _, isDenied := errors.AsType[*issuer.RevokeDeniedError](u.err); isDenied {
				step = "Other nodes' gates may still admit it. " + adminStep(conf, serials)
			}
			return fmt.Errorf("this node's gate refuses %s, but the CA was not told: %w. %s", u.serial, u.err, step)
		case u.err != nil:
			warnings().Warn("this node's gate refuses the certificate, but the CA did not revoke it; "+
				"an earlier issuer may have signed it", "serial", u.serial, "error", u.err)
		}
	}
	return nil
}

// revokeAtOtherGates ends a revocation on a host with no gate, where the deny list refuses nobody.
// It tells the CA of the whole list, so that a second run also finishes the work of the first.
func revokeAtOtherGates(c *cli.Context, conf *config.Config, entries []revocation.Entry, issueErr error) error {
	earlier, err := revocation.LiveEntries(conf.Gate.DenyFile, time.Now())
	if err != nil {
		return errors.Join(issueErr, err)
	}
	serials := serialsOf(slices.Concat(entries, earlier))
	if issueErr != nil {
		return fmt.Errorf("%w\nNo gate refuses anything yet, since this host's checker would lose every backend. "+
			"Correct that and run this again, or revoke at once. %s", issueErr, adminStep(conf, serials))
	}
	var untold []revocation.Serial
	var refusal error
	for _, u := range revokeEachAtCA(c, conf, serials) {
		if u.serial == serials[0] {
			return errors.Join(u.err, fmt.Errorf("this host has no gate, and no CA has been told, "+
				"so every gate still admits what it has denied. %s", adminStep(conf, serials)))
		}
		untold = append(untold, u.serial)
		refusal = u.err
	}
	if untold != nil {
		return fmt.Errorf("%w\nThe CA did not revoke them all; an earlier issuer may have signed the rest. %s",
			refusal, crlStep(conf, untold))
	}
	return nil
}

// adminStep says how an administrator puts serials on the CRL that goes with this host's issuer.
func adminStep(conf *config.Config, serials []revocation.Serial) string {
	vault := conf.Issuer.Vault
	if vault == nil {
		return crlStep(conf, serials)
	}
	var numbers []string // Vault wants a colon between the bytes
	for _, serial := range serials {
		numbers = append(numbers, strings.Join(regexp.MustCompile("..").FindAllString(string(serial), -1), ":"))
	}
	write := []string{"vault", "write", vault.Mount + "/revoke"}
	if vault.Namespace != "" {
		write = slices.Insert(write, 2, "-namespace="+vault.Namespace)
	}
	return fmt.Sprintf("As an administrator of Vault, run:\n  for serial in %s; do %s serial_number=$serial; done",
		strings.Join(numbers, " "), render.Shell(write...))
}

// crlStep gives the command that puts serials on a CRL. This host does not know which of its CAs
// issued each serial. An entry on the wrong CA's CRL has no effect, so the advice is to add it to each.
func crlStep(conf *config.Config, serials []revocation.Serial) string {
	roots, _ := pemfile.ReadRoots(conf.Agent.CAFile) // an unreadable file must not stop a revocation
	where := "Where the agent CA's key lives, run this"
	if len(roots.Certs) > 1 || conf.IdentityCAFile != "" {
		where = "This host trusts several CAs, and a CRL reaches only what is under its own. " +
			"Run this for each of them, with its files in place of these"
	}
	return where + ", and then publish the CRL:\n" +
		"  healthcert revoke --crl fleet.crl --ca-cert nomad-agent-ca.pem --ca-key nomad-agent-ca-key.pem" +
		asFlags("serial", serials)
}

// asFlags returns text such as " --serial 0a --serial 0b".
func asFlags(flag string, serials []revocation.Serial) string {
	var text strings.Builder
	for _, serial := range serials {
		fmt.Fprintf(&text, " --%s %s", flag, serial)
	}
	return text.String()
}

// serialsOf returns each serial once, in the entries' order.
func serialsOf(entries []revocation.Entry) (serials []revocation.Serial) {
	seen := map[revocation.Serial]bool{}
	for _, e := range entries {
		if !seen[e.Serial] {
			seen[e.Serial] = true
			serials = append(serials, e.Serial)
		}
	}
	return serials
}

// entriesToRevoke returns the deny list entries for each serial, or for the named identity.
func entriesToRevoke(
	c *cli.Context, conf *config.Config, serials []revocation.Serial,
) (revocations [][]revocation.Entry, err error) {
	if c.NArg() == 1 {
		identities, err := conf.Select(c.Args().First())
		if err != nil {
			return nil, err
		}
		entries, err := renewer.EntriesForIdentity(identities[0])
		return [][]revocation.Entry{entries}, err
	}
	for _, serial := range serials {
		entries, err := renewer.EntriesForSerial(conf, serial)
		if err != nil {
			return nil, err
		}
		if entries[0].Expires.IsZero() {
			warnings().Warn("that is none of this node's certificates, so the entry stays until you remove it; "+
				"check that you gave hex, since step prints decimal", "serial", serial)
		}
		revocations = append(revocations, entries)
	}
	return revocations, nil
}

// serialFlags returns the serials that the given flags hold.
func serialFlags(c *cli.Context, flags ...string) (serials []revocation.Serial, err error) {
	for _, flag := range flags {
		for _, text := range c.StringSlice(flag) {
			// A random serial of this many hex digits almost always has a letter.
			const fewestDigits = 24
			number, isDecimal := new(big.Int).SetString(text, 10)
			if isDecimal && len(text) >= fewestDigits {
				return nil, usagef(c, "--%s: %s looks decimal, as step prints a serial; in hex that is %x. "+
					"If it is hex already, put 0x before it", flag, text, number)
			}
			serial, err := revocation.ParseSerial(text)
			if err != nil {
				return nil, usagef(c, "--%s: %w", flag, err)
			}
			serials = append(serials, serial)
		}
	}
	return serials, nil
}
