package main

import (
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/render"
)

// A configKind is one KIND that the config command can print.
type configKind struct {
	name    string
	summary string
	// flags names those of configFlags that apply to this kind.
	flags  []string
	render func(*cli.Context) ([]byte, error)
}

func configKinds() []configKind {
	nomad := configKind{
		name:    "nomad",
		summary: "the Nomad config that stops Nomad from registering itself, if you define its services in Consul",
		render:  func(*cli.Context) ([]byte, error) { return []byte(render.NomadWithoutServices), nil },
	}
	return slices.Concat([]configKind{nomad}, checkerKinds(), issuerKinds())
}

// configFlags returns the flags of every kind.
func configFlags() []cli.Flag {
	identity := &cli.StringFlag{
		Name: "identity", Usage: "use the identity `NAME`", DefaultText: "the checker's own; for a CA, all",
	}
	return slices.Concat([]cli.Flag{identity}, checkerFlags(), discoveryFlags(), issuerFlags())
}

// configCommand has a subcommand for each kind. It defines every kind's flags itself too, so that
// they may come before KIND, and so that a flag of another kind can be refused as such.
func configCommand() *cli.Command {
	var names []string
	var subcommands []*cli.Command
	for _, kind := range configKinds() {
		names = append(names, kind.name)
		subcommands = append(subcommands, kind.command())
	}
	choices := strings.Join(names, ", ")
	return &cli.Command{
		Name:        "config",
		Usage:       "print the matching config for Nomad, a checker or a CA",
		ArgsUsage:   "KIND",
		Description: "KIND is one of: " + choices,
		Flags:       configFlags(),
		Subcommands: subcommands,
		Action: func(c *cli.Context) error {
			if name := c.Args().First(); render.Kind(name).IsRetired() {
				_, err := render.ParseKind(name)
				return usagef(c, "%w", err)
			}
			return usagef(c, "give one KIND, from: %s", choices)
		},
	}
}

func (k configKind) command() *cli.Command {
	isForOtherKinds := func(flag cli.Flag) bool { return !slices.Contains(k.flags, flag.Names()[0]) }
	return &cli.Command{
		Name:   k.name,
		Usage:  "print " + k.summary,
		Flags:  slices.DeleteFunc(configFlags(), isForOtherKinds),
		Action: k.print,
	}
}

func (k configKind) print(c *cli.Context) error {
	// A flag that this kind does not define has gone to the config command.
	parent := c.Lineage()[1]
	if others := parent.LocalFlagNames(); len(others) > 0 {
		return usagef(c, "--%s means nothing for %s", others[0], k.name)
	}
	text, err := k.render(c)
	if err != nil {
		return err
	}
	_, err = os.Stdout.Write(text)
	return err
}

// selectedIdentities returns the identity that --identity names, or else all.
func selectedIdentities(c *cli.Context, conf *config.Config) ([]config.Identity, error) {
	if c.IsSet("identity") {
		return conf.Select(c.String("identity"))
	}
	return conf.Select()
}
