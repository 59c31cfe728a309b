package main

import (
	"strings"

	"github.com/urfave/cli/v2"
)

// This file shapes what --help prints. urfave/cli lists the commands and flags that have no category
// first, and then the categories in alphabetical order.

func init() {
	cli.HelpFlag = &cli.BoolFlag{Name: "help", Aliases: []string{"h"}, Usage: "print this text", DisableDefaultText: true}
	describe := cli.FlagStringer
	cli.FlagStringer = func(flag cli.Flag) string { return spellOutRepeatable(describe(flag)) }
}

// spellOutRepeatable rewrites a flag's line of help. urfave/cli shows a repeatable flag as "--a X [ --a X ]".
func spellOutRepeatable(line string) string {
	names, usage, _ := strings.Cut(line, "\t")
	names, _, isRepeatable := strings.Cut(names, " [ ")
	if !isRepeatable {
		return line
	}
	if text, value, hasDefault := strings.Cut(usage, " (default: "); hasDefault {
		return names + "\t" + text + " (repeatable; default: " + value
	}
	return names + "\t" + usage + " (repeatable)"
}

// flagGroup puts flags under a heading.
func flagGroup(heading string, flags ...cli.Flag) []cli.Flag {
	for _, flag := range flags {
		switch flag := flag.(type) {
		case *cli.BoolFlag:
			flag.Category = heading
		case *cli.DurationFlag:
			flag.Category = heading
		case *cli.PathFlag:
			flag.Category = heading
		case *cli.StringFlag:
			flag.Category = heading
		case *cli.StringSliceFlag:
			flag.Category = heading
		}
	}
	return flags
}

// commandGroup puts commands under a heading.
func commandGroup(heading string, commands ...*cli.Command) []*cli.Command {
	for _, command := range commands {
		command.Category = heading
	}
	return commands
}
