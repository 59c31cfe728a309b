package main

import (
	"cmp"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

func delegateCommand() *cli.Command {
	return &cli.Command{
		Name:        "delegate",
		Usage:       "make a CA for a node, which can sign identities and nothing else",
		Description: "Run it where the agent CA's key lives. It needs no config file.",
		Flags: []cli.Flag{
			&cli.PathFlag{Name: "ca-cert", Usage: "the agent CA's certificate `FILE` (required)"},
			&cli.PathFlag{Name: "ca-key", Usage: "the agent CA's key `FILE` (required)"},
			caKeyPasswordFlag(),
			&cli.PathFlag{Name: "out", Usage: "the `DIR` for cert.pem and key.pem (required)"},
			&cli.StringFlag{Name: "node", Usage: "let it sign only for the node `NAME` (this or --all-nodes is required)"},
			switchFlag("all-nodes", "let it sign for every node of the region (the default with --csr)"),
			&cli.StringFlag{Name: "region", Usage: "Nomad's `REGION`", Value: "global", DefaultText: "global"},
			&cli.StringFlag{Name: "ttl", Usage: "its lifetime, a `DURATION` such as 90d", DefaultText: "as long as the CA"},
			&cli.PathFlag{Name: "csr", Usage: "sign Vault's or step-ca's request in `FILE`, and write no key"},
			&cli.StringSliceFlag{Name: "serve", Usage: "also let step-ca serve HTTPS at `HOST`"},
		},
		Action: runDelegate,
	}
}

func runDelegate(c *cli.Context) error {
	warnConfigIgnored(c)
	if err := requireFlags(c, "ca-cert", "ca-key", "out"); err != nil {
		return err
	}
	// An empty --csr, from an unset shell variable perhaps, must not put a key on disk.
	if c.IsSet("csr") && c.Path("csr") == "" {
		return usagef(c, "--csr needs a file")
	}
	request, err := delegateRequest(c)
	if err != nil {
		return usagef(c, "%w", err)
	}
	ca, caFile, err := keyfile.ReadCA(
		c.Path("ca-cert"), c.Path("ca-key"), c.Path("ca-key-password-file"), "--ca-key-password-file")
	if err != nil {
		return err
	}
	var requestedKey crypto.PublicKey // nil without --csr
	if c.IsSet("csr") {
		csr, err := pemfile.ReadRequest(c.Path("csr"))
		if err != nil {
			return err
		}
		requestedKey = csr.PublicKey
	}
	if err := proveDelegate(c.Path("ca-cert"), ca, caFile, request); err != nil {
		return err
	}
	return ensureDelegate(c, ca, request, requestedKey)
}

// ensureDelegate writes a delegate to --out, unless that directory already holds one that fits the request.
func ensureDelegate(c *cli.Context, ca pemfile.Pair, request delegate.Request, requestedKey crypto.PublicKey) error {
	out := c.Path("out")
	saved, err := delegate.Saved(out, ca, request, requestedKey, time.Now())
	if err == nil && saved != nil {
		err = checkNotRevoked(configPath(c), slices.Concat(saved[:1], ca.Chain))
	}
	if err != nil {
		return fmt.Errorf("%s exists already, and cannot be kept: %w; remove it and its key, or name another directory",
			filepath.Join(out, delegate.CertFile), err)
	}
	if saved != nil {
		fmt.Printf("unchanged: %s holds a delegate for %s already, and its key was kept: %s. "+
			"For a new key, remove that directory first.\n", out, request.Scope, describeDelegate(saved[0]))
		newOneWouldBeSealed := requestedKey == nil && len(request.Serve) == 0
		if newOneWouldBeSealed && delegate.LacksSeal(saved[0]) {
			warnings().Warn("that delegate is not sealed, so a Java server that trusts the CA accepts what it signs; " +
				"for a sealed one, name a new directory with --out")
		}
		return nil
	}

	var d pemfile.Pair
	if requestedKey != nil {
		d.Chain, err = delegate.Sign(ca, request, requestedKey, time.Now())
	} else {
		d, err = delegate.New(ca, request, time.Now())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.Path("ca-cert"), err)
	}
	if err := delegate.Save(out, d); err != nil {
		return err
	}
	fmt.Printf("wrote a delegate for %s to %s: %s\n", request.Scope, out, describeDelegate(d.Leaf()))
	return nil
}

func describeDelegate(cert *x509.Certificate) string {
	return fmt.Sprintf("serial %s, expires %s", revocation.SerialOf(cert), timestamp(cert.NotAfter))
}

// proveDelegate checks that an identity under the delegate would verify. It verifies up to the top of
// the CA's file, since it cannot see which CA the nodes trust.
func proveDelegate(path string, ca pemfile.Pair, file []*x509.Certificate, request delegate.Request) error {
	if err := delegate.Prove(ca, request, delegate.Tops(ca, file), time.Now()); err != nil {
		if delegate.Prove(ca, request, ca.Chain[:1], time.Now()) == nil {
			err = fmt.Errorf("%w. The limit comes from a CA above this one, "+
				"so if every node's ca_file holds this CA itself, give --ca-cert its certificate alone", err)
		}
		return fmt.Errorf("%s: %w", path, err)
	}
	if top := ca.Chain[len(ca.Chain)-1]; !pemfile.IsRoot(top) && !delegate.HasIssuer(top, file) {
		warnings().Warn("--ca-cert does not reach a root, so the limits of the CAs above are not checked; "+
			"add them to the file", "missing", top.Issuer.String())
	}
	return nil
}

// checkNotRevoked checks this host's deny list and CRLs, if it has a config. Most hosts with the CA's key have none.
func checkNotRevoked(configFile string, chain []*x509.Certificate) error {
	c, err := config.Load(configFile)
	if err != nil {
		return nil //nolint:nilerr // the command needs no config, and each node checks again
	}
	// If either is damaged, its readable entries still count.
	denied, _ := revocation.ReadDenyList(c.Gate.DenyFile)
	store, _ := revocation.ReadStore(c.StoreDir())
	return cmp.Or(denied.Check(chain), store.Check(chain))
}

func delegateRequest(c *cli.Context) (r delegate.Request, err error) {
	if c.IsSet("ttl") {
		if r.TTL, err = hclfile.ParseDuration(c.String("ttl")); err != nil {
			return r, fmt.Errorf("--ttl: %w", err)
		}
	}
	for _, name := range c.StringSlice("serve") {
		host, err := delegate.ParseHost(name, c.String("region"))
		if err != nil {
			return r, fmt.Errorf("--serve: %w", err)
		}
		r.Serve = append(r.Serve, host)
	}
	// An empty --node, from an unset shell variable perhaps, must not widen the scope.
	forOneNode := c.IsSet("node")
	switch {
	case forOneNode && c.Bool("all-nodes"):
		return r, errors.New("give --node or --all-nodes, not both")
	case !forOneNode && !c.Bool("all-nodes") && !c.IsSet("csr"):
		return r, errors.New("name the delegate's node with --node, " +
			"or give --all-nodes for a key that can sign for every node of the region")
	case !forOneNode:
		r.Scope, err = delegate.RegionScope(c.String("region"))
		return r, err
	}
	name, err := policy.NewName(c.String("node"), c.String("region"), policy.Health)
	r.Scope = delegate.NodeScope(name)
	return r, err
}
