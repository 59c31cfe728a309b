package main

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/file/readfile"
)

// checkCommandLine returns the app's Before hook for args. It sees to it that no flag is dropped without a
// word, and lets a command that ends by itself wait for a pipe that one of its flags names.
func checkCommandLine(args []string) cli.BeforeFunc {
	return func(c *cli.Context) error {
		given, command := givenFlags{}, c.Command
		for next := command; next != nil; {
			command = next
			rest, err := given.parse(command.Flags, args[1:])
			if err != nil {
				return usageError{fmt.Errorf(`%w; see "%s --help"`, err, command.HelpName)}
			} else if len(rest) == 0 {
				break
			}
			next, args = command.Command(rest[0]), rest
		}
		for _, warning := range given.ignored(command.Name) {
			logger().Warn(warning)
		}
		var paths []string
		if isService := command.Name == "renew" && !given.isOn("once") || given.isOn("watch"); !isService {
			paths = given.values()
		}
		readfile.ExpectPipes(c.Context, paths...)
		return nil
	}
}

// givenFlags holds the values of the flags on the command line, by name.
type givenFlags map[string][]string

// parse adds the flags at the start of args, and returns what follows them. It reports only
// a flag with two values: the cli package finds every other mistake when it parses the same words.
func (g givenFlags) parse(flags []cli.Flag, args []string) (rest []string, err error) {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	var repeatable []string
	for _, f := range flags {
		name := f.Names()[0]
		switch f.(type) {
		case *cli.BoolFlag:
			set.Bool(name, false, "")
		case *cli.DurationFlag:
			set.Duration(name, 0, "")
		case *cli.StringSliceFlag:
			repeatable = append(repeatable, name)
			set.Func(name, "", func(value string) error {
				g[name] = append(g[name], value)
				return nil
			})
		default:
			set.String(name, "", "")
		}
	}
	conflict := daemon.RefuseRepeatedFlags(set, repeatable...)
	if set.Parse(args) == nil {
		rest = set.Args()
	}
	set.Visit(func(f *flag.Flag) {
		if !slices.Contains(repeatable, f.Name) {
			g[f.Name] = []string{f.Value.String()}
		}
	})
	return rest, conflict()
}

func (g givenFlags) isOn(name string) bool { return slices.Contains(g[name], "true") }

func (g givenFlags) has(name string) bool { return g[name] != nil }

func (g givenFlags) values() (all []string) {
	for _, values := range g {
		all = append(all, values...)
	}
	return all
}

// ignored describes each flag that the command will not use. These are only warnings, because
// scripts give one --config to every command, and add --undo to the line that set a node up.
func (g givenFlags) ignored(command string) (warnings []string) {
	for _, name := range slices.Sorted(maps.Keys(g)) {
		var why string
		switch {
		case name == "config" && (slices.Contains([]string{"delegate", "trust", "fleet"}, command) || command == "revoke" && g.has("crl") || g.isOn("dev")):
			why = "this command reads no config file"
		case g.isOn("undo") && !slices.Contains([]string{"undo", "config", "state-dir", "dry-run"}, name):
			why = "--undo removes what was recorded"
		case name == "ca-key-password-file" && !g.has("ca-key") && (command == "up" || command == "bootstrap"):
			why = "there is no --ca-key"
		case name == "wait" && g.isOn("no-start"):
			why = "--no-start starts nothing to wait for"
		default:
			continue
		}
		warnings = append(warnings, fmt.Sprintf("--%s is ignored: %s", name, why))
	}
	return warnings
}
