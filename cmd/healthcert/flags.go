package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
)

// A usageError is a mistake in the command line. healthcert exits 2 for it.
type usageError struct{ error }

func usagef(c *cli.Context, format string, args ...any) error {
	return usageError{fmt.Errorf(`%w; see "%s --help"`, fmt.Errorf(format, args...), c.Command.HelpName)}
}

func onUsageError(c *cli.Context, err error, _ bool) error { return usagef(c, "%w", err) }

func refuseArguments(c *cli.Context) error {
	if c.NArg() > 0 {
		return usagef(c, "unexpected argument %q", c.Args().First())
	}
	return nil
}

// requireFlags returns a usage error if one of the flags is empty. The cli package's own
// Required is not used, because its error would exit 1 and not 2.
func requireFlags(c *cli.Context, flags ...string) error {
	for _, flag := range flags {
		if c.String(flag) == "" {
			return usagef(c, "--%s is required", flag)
		}
	}
	return nil
}

func atMostOne(c *cli.Context, flags ...string) error {
	if given := slices.DeleteFunc(flags, func(flag string) bool { return !c.IsSet(flag) }); len(given) > 1 {
		return usagef(c, "--%s and --%s cannot be given together", given[0], given[1])
	}
	return nil
}

func configFlag() cli.Flag {
	return &cli.PathFlag{Name: "config", Usage: "the config `FILE`", Value: config.DefaultPath, EnvVars: []string{config.PathVariable}}
}

func nomadConfigFlag(usage string) cli.Flag {
	return &cli.StringSliceFlag{Name: "nomad-config", TakesFile: true, KeepSpace: true, Usage: "a `PATH` that Nomad has as -config, file or directory; " + usage}
}

func loadConfig(c *cli.Context) (*config.Config, error) { return config.Load(configPath(c)) }

func configPath(c *cli.Context) string {
	if path := c.Path("config"); path != "" {
		return path
	}
	return config.DefaultPath
}

// flagsFirst returns the command line to run app with, and has app check it before any command starts.
func flagsFirst(app *cli.App, args []string) []string {
	args = reorder(app, args)
	app.Before = checkCommandLine(args)
	return args
}

// reorder moves words so that flags may follow arguments, and
// --config may follow the command. urfave/cli stops at the first argument.
func reorder(app *cli.App, args []string) []string {
	var command *cli.Command
	var global, flags, rest []string
	for i := 1; i < len(args); i++ {
		name, _, hasValue := strings.Cut(strings.TrimLeft(args[i], "-"), "=")
		word := args[i : i+1]
		switch isFlag := len(args[i]) > 1 && args[i][0] == '-'; {
		case args[i] == "--" || name == "generate-bash-completion":
			return args
		case !isFlag && command == nil:
			if command = app.Command(args[i]); command == nil {
				return args
			}
			continue
		case !isFlag:
			rest = append(rest, word...)
			continue
		case !hasValue && (name == "config" || takesValue(command, name)):
			if i++; i == len(args) {
				return args
			}
			word = args[i-1 : i+1]
		}
		if command == nil || name == "config" {
			global = append(global, word...)
		} else {
			flags = append(flags, word...)
		}
	}
	if command == nil {
		return args
	}
	return slices.Concat(args[:1], global, []string{command.Name}, flags, rest)
}

func takesValue(command *cli.Command, name string) bool {
	return command != nil && slices.ContainsFunc(command.Flags, func(flag cli.Flag) bool {
		_, isBool := flag.(*cli.BoolFlag)
		return !isBool && slices.Contains(flag.Names(), name)
	})
}
