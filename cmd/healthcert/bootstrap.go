package main

import (
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/demo"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/internal/setup/systemd"
)

func bootstrapCommand() *cli.Command {
	return &cli.Command{
		Name:  "bootstrap",
		Usage: "provision this node from Nomad's own config",
		Description: "Writes the config file, the delegate, the identity and the checker's config, and prints the\n" +
			"remaining steps. Safe to run again: a flag that is left out keeps its earlier value.",
		Flags: append(setupFlags(),
			&cli.BoolFlag{Name: "undo", Usage: "remove the Nomad and Consul files that bootstrap added", DisableDefaultText: true},
			&cli.BoolFlag{Name: "dev", Usage: "show the whole path on loopback, with a throwaway CA", DisableDefaultText: true},
		),
		Action: func(c *cli.Context) error {
			_, err := runBootstrap(c)
			return err
		},
	}
}

// setupFlags returns the flags that bootstrap and up share.
func setupFlags() []cli.Flag {
	const defaultChecker = "the node's, or else consul, or http where there is no Consul"
	return []cli.Flag{
		nomadConfigFlag("repeat it in Nomad's order (default: /etc/nomad.d)"),
		&cli.PathFlag{Name: "ca-key", Usage: "the agent CA's key `FILE`, used once to make a delegate and never copied"},
		&cli.PathFlag{Name: "ca-key-password-file", Usage: "a `FILE` with the password of --ca-key"},
		&cli.PathFlag{Name: "delegate", Usage: "a `DIR` made by \"healthcert delegate\""},
		&cli.PathFlag{Name: "issuer-config", Usage: "a `FILE` with one issuer block"},
		&cli.BoolFlag{Name: "node-ca", Usage: "make a CA here that only this node's gate trusts, so that no secret has to be brought", DisableDefaultText: true},
		&cli.PathFlag{Name: "identity-ca", Usage: "a `FILE` of CAs that may sign identities besides the agent CA"},
		&cli.StringSliceFlag{Name: "allow", Usage: "let another host's identity through the gate, as `ROLE=NODE`; repeat it for all of a role's nodes"},
		&cli.StringSliceFlag{Name: "crl", TakesFile: true, KeepSpace: true, Usage: "a `SOURCE` of CRLs, file or URL, for the gate to obey; repeatable"},
		&cli.PathFlag{Name: "agent-ca", Usage: "the agent CA's certificate `FILE`, on a host that has no agent"},
		&cli.StringFlag{Name: "region", Usage: "with --agent-ca, the Nomad `REGION`", DefaultText: "global"},
		&cli.StringSliceFlag{Name: "gate", Usage: "a gate for the checker to ask, as `HOST:PORT`; repeatable", DefaultText: "this node's"},
		&cli.StringFlag{Name: "node", Usage: "the node's `NAME` in its certificate", DefaultText: "Nomad's name, or the host's"},
		&cli.PathFlag{Name: "state-dir", Usage: "the `DIR` for the delegate and the identity", DefaultText: config.DefaultStateDir},
		&cli.StringFlag{Name: "group", Usage: "the checker's group, by `NAME` or number, which may read the identity's key"},
		&cli.StringFlag{Name: "checker", Usage: "the `KIND` of checker to set up", DefaultText: defaultChecker},
		&cli.PathFlag{Name: "consul-config-dir", Usage: "Consul's config `DIR`", DefaultText: "/etc/consul.d"},
		&cli.PathFlag{Name: "consul-token-file", Usage: "a `FILE` with a Consul token that may write Nomad's services"},
		&cli.StringFlag{Name: "gate-listen", Usage: "the gate's `ADDR`, HOST:PORT or unix:///PATH", DefaultText: config.DefaultGateListen},
		relayListenFlag(),
		dryRunFlag(),
	}
}

func dryRunFlag() cli.Flag {
	return &cli.BoolFlag{Name: "dry-run", Usage: "show the changes and make none", DisableDefaultText: true}
}

func runBootstrap(c *cli.Context) (none bootstrap.Result, err error) {
	if c.Bool("dev") {
		if len(c.LocalFlagNames()) > 1 {
			return none, usagef(c, "--dev takes no other flag")
		}
		return none, demo.Run(c.Context, os.Stdout)
	}
	o, err := setupOptions(c)
	if err != nil {
		return none, err
	}
	if c.Bool("undo") {
		unlock, err := o.Lock(c.Context)
		if err != nil {
			return none, err
		}
		defer unlock()
		return bootstrap.Undo(o, os.Stdout)
	}
	return bootstrap.Run(c.Context, o, os.Stdout, logger())
}

// setupOptions reads the setupFlags.
func setupOptions(c *cli.Context) (none bootstrap.Options, err error) {
	if err := atMostOne(c, "ca-key", "delegate", "issuer-config", "node-ca"); err != nil {
		return none, err
	}
	o := bootstrap.Options{
		ConfigPath: configPath(c),
		Choices: record.Choices{
			NomadConfig:     c.StringSlice("nomad-config"),
			Checker:         checker.Kind(c.String("checker")),
			ConsulConfigDir: c.Path("consul-config-dir"),
			ConsulTokenFile: c.Path("consul-token-file"),
			RelayListen:     c.String("relay-listen"),
			Gates:           c.StringSlice("gate"),
		},
		CAKey:             c.Path("ca-key"),
		CAKeyPasswordFile: c.Path("ca-key-password-file"),
		Delegate:          c.Path("delegate"),
		IssuerConfig:      c.Path("issuer-config"),
		NodeCA:            c.Bool("node-ca"),
		IdentityCA:        c.Path("identity-ca"),
		AgentCA:           c.Path("agent-ca"),
		Region:            c.String("region"),
		Node:              c.String("node"),
		StateDir:          c.Path("state-dir"),
		GateListen:        c.String("gate-listen"),
		Group:             c.String("group"),
		DryRun:            c.Bool("dry-run"),
		CommandLine:       os.Args,
		Systemd:           systemd.Local(),
	}
	if o.GateListen != "" {
		if _, err := network.ParseAddress(o.GateListen); err != nil {
			return none, usagef(c, "--gate-listen: %w", err)
		}
	}
	if err := checkHostPorts(c, "gate", o.Gates...); err != nil {
		return none, err
	}
	if o.Allow, err = bootstrap.ParseAllow(c.StringSlice("allow")); err != nil {
		return none, usagef(c, "--allow: %w", err)
	}
	for _, text := range c.StringSlice("crl") {
		source, err := config.ParseCRLSource(text, ".")
		if err != nil {
			return none, usagef(c, "--crl: %w", err)
		}
		o.CRLs = append(o.CRLs, source)
	}
	return o, nil
}
