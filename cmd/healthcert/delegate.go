package main

import (
	"fmt"
	"time"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/policy"
)

func delegateCommand() *cli.Command {
	return &cli.Command{
		Name:        "delegate",
		Usage:       "make a CA that can sign confined identities and nothing else",
		Description: "Run it where the agent CA's key lives. It needs no config file.",
		Flags: []cli.Flag{
			&cli.PathFlag{Name: "ca-cert", Usage: "the agent CA's certificate `FILE` (required)"},
			&cli.PathFlag{Name: "ca-key", Usage: "the agent CA's key `FILE` (required)"},
			&cli.PathFlag{Name: "ca-key-password-file", Usage: "a `FILE` with the password of --ca-key"},
			&cli.PathFlag{Name: "out", Usage: "the `DIR` for cert.pem and key.pem (required)"},
			&cli.StringFlag{Name: "node", Usage: "the `NAME` of the one node that it may sign for", DefaultText: "every node of the region"},
			&cli.StringFlag{Name: "region", Usage: "the Nomad `REGION`", Value: "global"},
			&cli.StringFlag{Name: "ttl", Usage: "its lifetime, a `DURATION` such as 90d", DefaultText: "as long as the CA"},
			&cli.PathFlag{Name: "csr", Usage: "sign the request in this `FILE`, whose key stays in Vault or step-ca, and write only cert.pem"},
			&cli.StringSliceFlag{Name: "serve", Usage: "a `HOST`, name or address, at which a step-ca with this delegate serves HTTPS; repeatable"},
		},
		Action: runDelegate,
	}
}

func runDelegate(c *cli.Context) error {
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
	ca, err := keyfile.ReadPair(c.Path("ca-cert"), c.Path("ca-key"), c.Path("ca-key-password-file"), "--ca-key-password-file")
	if err != nil {
		return err
	}
	var d pemfile.Pair
	if c.IsSet("csr") {
		csr, csrErr := keyfile.Request(c.Path("csr"))
		if csrErr != nil {
			return csrErr
		}
		d.Chain, err = delegate.Sign(ca, request, csr.PublicKey, time.Now())
	} else {
		d, err = delegate.New(ca, request, time.Now())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", c.Path("ca-cert"), err)
	}
	if err := delegate.Save(c.Path("out"), d); err != nil {
		return err
	}
	fmt.Printf("wrote a delegate for %s to %s: serial %s, expires %s\n",
		request.Scope, c.Path("out"), denylist.SerialOf(d.Leaf()), timestamp(d.Leaf().NotAfter))
	return nil
}

func delegateRequest(c *cli.Context) (r delegate.Request, err error) {
	if c.IsSet("ttl") {
		if r.TTL, err = hclfile.ParseDuration(c.String("ttl")); err != nil {
			return r, fmt.Errorf("--ttl: %w", err)
		}
	}
	for _, name := range c.StringSlice("serve") {
		host, err := delegate.ParseHost(name)
		if err != nil {
			return r, fmt.Errorf("--serve: %w", err)
		}
		r.Serve = append(r.Serve, host)
	}
	// An empty --node, from an unset shell variable perhaps, must not widen the scope.
	if !c.IsSet("node") {
		r.Scope, err = delegate.RegionScope(c.String("region"))
		return r, err
	}
	name, err := policy.NewName(c.String("node"), c.String("region"), policy.Health)
	r.Scope = delegate.NodeScope(name)
	return r, err
}
