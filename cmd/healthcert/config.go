package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/render"
)

// A configKind is one KIND that the config command can print.
type configKind struct {
	name string
	// flags are the command's flags that apply to this kind.
	flags  []string
	render func(*cli.Context) ([]byte, error)
}

func configKinds() []configKind {
	nomad := configKind{"nomad", nil, func(*cli.Context) ([]byte, error) { return []byte(render.NomadWithoutServices), nil }}
	return slices.Concat([]configKind{nomad}, checkerKinds(), issuerKinds())
}

func configCommand() *cli.Command {
	var names []string
	for _, kind := range configKinds() {
		names = append(names, kind.name)
	}
	return &cli.Command{
		Name:        "config",
		Usage:       "print the matching config for Nomad, a checker or a CA",
		ArgsUsage:   "KIND",
		Description: "KIND is one of: " + strings.Join(names, ", "),
		Flags: slices.Concat([]cli.Flag{
			&cli.StringFlag{Name: "identity", Usage: "the identity's `NAME`", DefaultText: "the first with a fitting role"},
		}, checkerFlags(), issuerFlags()),
		BashComplete: func(*cli.Context) { fmt.Println(strings.Join(names, "\n")) },
		Action: func(c *cli.Context) error {
			i := slices.Index(names, c.Args().First())
			if name := c.Args().First(); render.Kind(name).IsRetired() {
				_, err := render.ParseKind(name)
				return usagef(c, "%w", err)
			} else if i < 0 || c.NArg() != 1 {
				return usagef(c, "give one KIND, from: %s", strings.Join(names, ", "))
			}
			kind := configKinds()[i]
			for _, flag := range c.LocalFlagNames() {
				if !slices.Contains(kind.flags, flag) {
					return usagef(c, "--%s means nothing for %s", flag, kind.name)
				}
			}
			text, err := kind.render(c)
			if err == nil {
				_, err = os.Stdout.Write(text)
			}
			return err
		},
	}
}
