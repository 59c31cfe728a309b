package main

import (
	"cmp"
	"io"
	"os"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/check"
	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
)

// localHost returns this machine.
func localHost(out io.Writer) node.Host {
	return node.Host{
		Systemd: node.LocalSystemd(), Checks: check.All(), Out: out, Log: warnings(),
		UnitConfig: config.DefaultPath, UnitEnvFiles: []string{node.IssuerEnv, node.SecretIssuerEnv},
	}
}

// changeNode carries out a request that changes the node. Under --json, standard output holds the JSON alone.
func changeNode(c *cli.Context, r node.Request) error {
	if !c.Bool("json") {
		_, err := localHost(os.Stdout).Run(c.Context, r)
		return err
	}
	outcome, err := localHost(os.Stderr).Run(c.Context, r)
	return cmp.Or(err, printJSON(outcome))
}

// inspect reads the node's files, and asks no server.
func inspect(c *cli.Context) (node.Plan, error) {
	if err := useIssuerEnv(c); err != nil {
		return node.Plan{}, err
	}
	r := node.Request{Goal: node.Inspect, ConfigPath: configPath(c), NomadConfig: c.StringSlice("nomad-config")}
	return localHost(io.Discard).PlanOffline(c.Context, r)
}

// setupFlags returns the flags that bootstrap and up share. The command's own common flags go after the shared ones.
func setupFlags(common ...cli.Flag) []cli.Flag {
	shared := []cli.Flag{
		&cli.PathFlag{Name: "delegate", Usage: "install the delegate that \"healthcert delegate\" wrote to `DIR`"},
		&cli.PathFlag{Name: "consul-token-file", Usage: "the `FILE` with the heartbeat's Consul token; \"\" forgets it"},
		&cli.StringSliceFlag{
			Name: "checker", Usage: "add a `KIND` of checker: consul, http, haproxy, blackbox, prometheus or jwks",
			DefaultText: "consul, or http without Consul",
		},
		dryRunFlag(),
	}
	return slices.Concat(shared, common,
		setupCheckerFlags(), setupIssuerFlags(), setupOtherHostFlags(), setupRevocationFlags(), setupNodeFlags())
}

func setupCheckerFlags() []cli.Flag {
	return flagGroup("For the checkers that --checker names:",
		&cli.StringSliceFlag{
			Name: "gate", Usage: "ask the gate at `HOST:PORT`; replaces the checker's list", DefaultText: "this node's",
		},
		&cli.StringFlag{
			Name: "group", Usage: "the `GROUP` that may read the checker's key", DefaultText: "the checker's usual group",
		},
		relayListenFlag(),
	)
}

func setupIssuerFlags() []cli.Flag {
	return flagGroup("Issuers other than --delegate:",
		&cli.PathFlag{Name: "issuer-config", Usage: "use Vault or step-ca, with the issuer block in `FILE`"},
		switchFlag("node-ca", "make a CA that only this node's gate trusts (default: on a new node)"),
		&cli.PathFlag{Name: "ca-key", Usage: "make the delegate here, from the agent CA's key `FILE`"},
		caKeyPasswordFlag(),
	)
}

func setupOtherHostFlags() []cli.Flag {
	return flagGroup("Other hosts:",
		&cli.StringSliceFlag{
			Name:  "allow",
			Usage: "admit another host, as `ROLE=NODE`; replaces the role's list, and ROLE= empties it",
		},
		&cli.PathFlag{
			Name:  "agent-ca",
			Usage: "set up a host without Nomad, from the agent CA's certificate `FILE`; --checker defaults to haproxy",
		},
		&cli.StringFlag{Name: "region", Usage: "with --agent-ca, Nomad's `REGION`", DefaultText: "global"},
	)
}

func setupRevocationFlags() []cli.Flag {
	return flagGroup("Revocation:",
		pathsFlag("crl", "obey the CRL at `SOURCE`, a file or URL; replaces the node's list"),
		&cli.PathFlag{Name: "crl-signer", Usage: "also accept CRLs from the CAs in `FILE`"},
	)
}

func setupNodeFlags() []cli.Flag {
	return flagGroup("This node:",
		&cli.StringSliceFlag{
			Name: "nomad-config", Usage: "Nomad's -config `PATH`, in Nomad's order", TakesFile: true, KeepSpace: true,
			DefaultText: "nomad.service's, else " + node.DefaultNomadConfig,
		},
		&cli.StringFlag{Name: "node", Usage: "the node's `NAME`", DefaultText: "Nomad's, else the host name"},
		&cli.PathFlag{Name: "state-dir", Usage: "the `DIR` for keys and certificates", DefaultText: config.DefaultStateDir},
		&cli.StringFlag{
			Name: "gate-listen", Usage: "the gate's `ADDR`, HOST:PORT or unix:///PATH", DefaultText: config.DefaultGateListen,
		},
		&cli.PathFlag{Name: "identity-ca", Usage: "also accept identities from the CAs in `FILE`"},
		&cli.PathFlag{Name: "consul-config-dir", Usage: "assume that Consul is installed; `DIR` is not read"},
		switchFlag("stage", "set up although Nomad still has verify_https_client off"),
	)
}

func warnPasswordIgnored(c *cli.Context) {
	if !c.IsSet("ca-key") {
		warnIgnored(c, "ca-key-password-file", "there is no --ca-key")
	}
}

// setupRequest reads the setupFlags.
func setupRequest(c *cli.Context, goal node.Goal) (r node.Request, err error) {
	if err := checkIssuerFlags(c); err != nil {
		return r, err
	}
	r = node.Request{
		Goal: goal, ConfigPath: configPath(c), DryRun: c.Bool("dry-run"), Stage: c.Bool("stage"), CommandLine: os.Args,
		Node: c.String("node"), StateDir: c.Path("state-dir"), NomadConfig: c.StringSlice("nomad-config"),
		AgentCA: c.Path("agent-ca"), Region: c.String("region"),
		Issuer: node.IssuerFlags{
			CAKey: c.Path("ca-key"), CAKeyPasswordFile: c.Path("ca-key-password-file"),
			Delegate: c.Path("delegate"), ConfigFile: c.Path("issuer-config"), NodeCA: c.Bool("node-ca"),
		},
		IdentityCA: c.Path("identity-ca"), CRLSigner: c.Path("crl-signer"), GateListen: c.String("gate-listen"),
		Group: c.String("group"), Gates: c.StringSlice("gate"), RelayListen: c.String("relay-listen"),
		ConsulTokenFile: c.Path("consul-token-file"), ConsulConfigDir: c.Path("consul-config-dir"),
		ForgetsConsulToken: c.IsSet("consul-token-file") && c.Path("consul-token-file") == "",
	}
	if r.GateListen != "" {
		if _, err := network.ParseAddress(r.GateListen); err != nil {
			return r, usagef(c, "--gate-listen: %w", err)
		}
	}
	if err := checkHostPorts(c, "gate", r.Gates...); err != nil {
		return r, err
	}
	if r.Allow, err = node.ParseAllow(c.StringSlice("allow")); err != nil {
		return r, usagef(c, "--allow: %w", err)
	}
	for _, text := range c.StringSlice("crl") {
		source, err := config.ParseCRLSource(text, ".")
		if err != nil {
			return r, usagef(c, "--crl: %w", err)
		}
		r.CRLs = append(r.CRLs, source)
	}
	checkers := c.StringSlice("checker")
	if goal == node.FirstBoot {
		checkers, r.Group = replaceRetiredCheckers(checkers, r.Group)
	}
	r.Kinds, err = parseCheckers(c, checkers)
	return r, err
}

// checkIssuerFlags allows at most one issuer.
func checkIssuerFlags(c *cli.Context) error {
	if err := atMostOne(c, "ca-key", "delegate", "issuer-config", "node-ca"); err != nil {
		return err
	}
	// An empty value, from an unset shell variable perhaps, must not fall back on a node CA.
	for _, flag := range givenFlags(c, "ca-key", "delegate", "issuer-config") {
		if c.Path(flag) == "" {
			return usagef(c, "--%s needs a path", flag)
		}
	}
	return nil
}

// replaceRetiredCheckers updates the checkers and the group in an old bootstrap.args. That file
// comes from a launch template, which is not upgraded with the package.
func replaceRetiredCheckers(checkers []string, group string) (newCheckers []string, newGroup string) {
	if len(checkers) == 0 && group == "consul" { // this group was for the former default checker
		checkers = []string{"consul-script"}
	}
	for _, name := range checkers {
		if render.Kind(name).IsRetired() {
			warnings().Warn("bootstrap.args is for a retired checker; it is read as consul, and --group is ignored",
				"checker", name)
			name, group = string(render.Consul), ""
		}
		newCheckers = append(newCheckers, name)
	}
	return newCheckers, group
}

func parseCheckers(c *cli.Context, names []string) ([]render.Kind, error) {
	var kinds []render.Kind
	for _, name := range names {
		kind, err := render.ParseKind(name)
		if err != nil {
			return nil, usagef(c, "--checker: %w", err)
		}
		kinds = append(kinds, kind)
	}
	return kinds, nil
}
