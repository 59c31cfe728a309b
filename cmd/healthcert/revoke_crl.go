package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// revokeInCRL is "revoke --crl".
func revokeInCRL(c *cli.Context) error {
	warnConfigIgnored(c)
	if err := checkCRLFlags(c); err != nil {
		return err
	}
	serials, err := serialFlags(c, "serial", "forget")
	if err != nil {
		return err
	}
	ca, err := keyfile.ReadPair(
		c.Path("ca-cert"), c.Path("ca-key"), c.Path("ca-key-password-file"), "--ca-key-password-file")
	if err != nil {
		return err
	}
	file := revocation.CRLFile{Path: c.Path("crl"), CA: ca, New: c.Bool("new")}
	if c.IsSet("forget") {
		return removeFromCRL(c, file, serials)
	}
	if own := revocation.SerialOf(ca.Leaf()); slices.Contains(serials, own) {
		return fmt.Errorf("%s is the CA's own serial, and no CA can revoke itself; "+
			"to stop trusting it, remove it from each node's CA file", own)
	}
	if i := slices.IndexFunc(serials, revocation.Serial.IsShort); i >= 0 {
		warnings().Warn("a serial this short counts only if this CA itself gave it out; ours have about 40 digits",
			"serial", serials[i])
	}
	for _, certFile := range c.StringSlice("cert") {
		found, err := revocation.CertificatesToRevoke(certFile, ca.Leaf())
		if err != nil {
			return err
		}
		for _, cert := range found {
			serials = append(serials, revocation.SerialOf(cert))
			if cert.IsCA {
				fmt.Printf("%s is a CA for %s, so this revokes every identity under it\n",
					revocation.SerialOf(cert), cmp.Or(strings.Join(cert.PermittedURIDomains, " and "), "any host"))
			}
		}
	}
	return addToCRL(c, file, serials)
}

func checkCRLFlags(c *cli.Context) error {
	if c.NArg() > 0 {
		return usagef(c, "--crl takes --serial or --cert, and no identity's NAME")
	}
	hasWork := c.IsSet("serial") || c.IsSet("cert") || c.Bool("new") || c.IsSet("forget")
	if !hasWork {
		return usagef(c, "say what to revoke with --serial or --cert, or start an empty CRL with --new")
	}
	if err := requireFlags(c, "crl", "ca-cert", "ca-key"); err != nil {
		return err
	}
	if strings.Contains(c.Path("crl"), "://") {
		return usagef(c, "here --crl is the file to change, and no URL; download the CRL, and publish it again afterwards")
	}
	return nil
}

func addToCRL(c *cli.Context, file revocation.CRLFile, serials []revocation.Serial) error {
	change, err := file.Add(c.Context, serials)
	if err != nil {
		return err
	}
	for _, serial := range serials {
		if slices.Contains(change.Serials, serial) {
			fmt.Printf("revoked %s\n", serial)
		} else {
			fmt.Printf("%s is revoked already\n", serial)
		}
	}
	if change.Number != nil {
		fmt.Printf("wrote %s: CRL number %s, entries: %d\n", file.Path, change.Number, change.Entries)
	}
	fmt.Printf("It takes effect once you publish it, and only for certificates under %q.\n",
		file.CA.Leaf().Subject.CommonName)
	return nil
}

func removeFromCRL(c *cli.Context, file revocation.CRLFile, serials []revocation.Serial) error {
	change, err := file.Remove(c.Context, serials)
	if err != nil {
		return err
	}
	if change.Number != nil {
		fmt.Printf("wrote %s: CRL number %s, entries: %d. Publish it, and then run this on each node:\n"+
			"  healthcert revoke%s\n", file.Path, change.Number, change.Entries, asFlags("forget", change.Serials))
	}
	for _, serial := range serials {
		if !slices.Contains(change.Serials, serial) {
			return fmt.Errorf("%s does not list %s; check the serial", file.Path, serial)
		}
	}
	return nil
}
