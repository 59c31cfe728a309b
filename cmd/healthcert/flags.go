package main

import (
	"cmp"
	"io"
	"os"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/render"
)

// This file holds the flags that several commands share. In a usage text, backquotes mark the name of the value.

// switchFlag returns a flag that needs no value.
func switchFlag(name, usage string) cli.Flag {
	return &cli.BoolFlag{Name: name, Usage: usage, DisableDefaultText: true}
}

// pathsFlag returns a repeatable flag whose values are paths.
func pathsFlag(name, usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: name, Usage: usage, TakesFile: true, KeepSpace: true}
}

func jsonFlag() cli.Flag { return switchFlag("json", "print JSON") }

func dryRunFlag() cli.Flag { return switchFlag("dry-run", "show the changes and make none") }

func caKeyPasswordFlag() cli.Flag {
	return &cli.PathFlag{Name: "ca-key-password-file", Usage: "the `FILE` with --ca-key's password"}
}

// nomadConfigFlag returns --nomad-config for a command that runs after up or bootstrap.
func nomadConfigFlag() cli.Flag {
	return &cli.StringSliceFlag{
		Name: "nomad-config", Usage: "Nomad's -config `PATH`", DefaultText: "what up used", TakesFile: true, KeepSpace: true,
	}
}

func relayListenFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "relay-listen", Usage: "the `HOST:PORT` where http or jwks listens",
		DefaultText: "Nomad's address, port 4652; for jwks, " + render.DefaultPublisherAddress,
		Action:      func(c *cli.Context, address string) error { return checkHostPorts(c, "relay-listen", address) },
	}
}

// configFlag leaves the variable to namedConfig, so that the flag counts as set only if it was typed.
func configFlag() cli.Flag {
	return &cli.PathFlag{
		Name: "config", Usage: "the config `FILE`",
		DefaultText: "$" + config.PathVariable + ", else " + config.DefaultPath,
	}
}

// namedConfig returns the config file that --config names, or else the environment.
func namedConfig(c *cli.Context) (path string, isNamed bool) {
	if c.IsSet("config") {
		return c.Path("config"), true
	}
	return os.LookupEnv(config.PathVariable)
}

func configPath(c *cli.Context) string {
	path, _ := namedConfig(c)
	return cmp.Or(path, config.DefaultPath)
}

// loadConfig reads the config, and the variables that the renewer's unit would have with it.
func loadConfig(c *cli.Context) (*config.Config, error) {
	if err := useIssuerEnv(c); err != nil {
		return nil, err
	}
	return config.Load(configPath(c))
}

func useIssuerEnv(c *cli.Context) error { return localHost(io.Discard).UseIssuerEnv(configPath(c)) }
