package main

import (
	"flag"
	"slices"
	"strconv"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/daemon"
)

// This file adds the two things that urfave/cli lacks: flags in any order, and the refusal of a flag with two values.

// A commandLine holds the words that the user typed, sorted into commands, flags and arguments. urfave/cli takes
// a command's flags only directly after the command's name, so words puts them there. Sorting checks nothing.
type commandLine struct {
	// path starts with healthcert itself, as in healthcert, config, haproxy.
	path      []*cli.Command
	flags     []typedFlag
	arguments []string
}

// A typedFlag is one flag on the command line.
type typedFlag struct {
	name, value string
	words       []string // as typed: "--a=b", or "--a" and "b"
	owner       *cli.Command
	lacksValue  bool // the flag takes a value, and was the last word
}

// sortWords sorts the words that follow the program's name. It reads "help COMMAND" as "COMMAND --help".
func sortWords(app *cli.App, words []string) commandLine {
	root := &cli.Command{Name: app.Name, Flags: app.Flags, Subcommands: app.Commands}
	line := commandLine{path: []*cli.Command{root}}
	acceptsFlags, wantsHelp := true, false
	for len(words) > 0 {
		word, used := words[0], 1
		subcommand := line.command().Command(word)
		switch {
		case acceptsFlags && word == "--":
			acceptsFlags = false
		case acceptsFlags && strings.HasPrefix(word, "-") && word != "-":
			typed := line.readFlag(words)
			line.flags = append(line.flags, typed)
			used = len(typed.words)
		case subcommand != nil && len(line.arguments) == 0:
			line.path = append(line.path, subcommand)
			acceptsFlags = true
		case line.command() == root && word == "help":
			wantsHelp = true
		case line.command() == root: // report the unknown command, and not its flags
			line.arguments = words
			return line
		default:
			line.arguments = append(line.arguments, word)
		}
		words = words[used:]
	}
	if wantsHelp {
		help := typedFlag{name: "help", value: "true", words: []string{"--help"}, owner: line.command()}
		line.flags = append(line.flags, help)
	}
	line.handFlagsToSubcommand()
	return line
}

// command returns the command that will run.
func (l commandLine) command() *cli.Command { return l.path[len(l.path)-1] }

// readFlag reads the flag at the start of words. Its owner is the innermost command so far that defines it.
// An unknown flag stays where it was typed, for urfave/cli to refuse.
func (l commandLine) readFlag(words []string) typedFlag {
	name, value, hasValue := strings.Cut(strings.TrimLeft(words[0], "-"), "=")
	typed := typedFlag{name: name, value: value, words: words[:1], owner: l.command()}
	for _, command := range l.path {
		if findFlag(command, name) != nil {
			typed.owner = command
		}
	}
	switch {
	case hasValue:
	case !takesValue(typed.owner, name):
		typed.value = "true"
	case len(words) == 1:
		typed.lacksValue = true
	default:
		typed.value, typed.words = words[1], words[:2]
	}
	return typed
}

// handFlagsToSubcommand lets a subcommand's flags come before its name, as in "config --identity a haproxy".
func (l commandLine) handFlagsToSubcommand() {
	for i, typed := range l.flags {
		ownerDefinesIt := findFlag(typed.owner, typed.name) != nil
		if ownerDefinesIt && findFlag(l.command(), typed.name) != nil {
			l.flags[i].owner = l.command()
		}
	}
}

// words returns the whole command line in urfave/cli's order.
func (l commandLine) words() []string {
	var words []string
	for _, command := range l.path {
		words = append(words, command.Name)
		for _, typed := range l.flags {
			if typed.owner != command {
				continue
			}
			words = append(words, typed.words...)
			if typed.lacksValue {
				return words // any further word would be taken for the value
			}
		}
	}
	if l.isOn("help") || l.isOn("h") {
		return words // urfave/cli would look for help on the first argument
	}
	return slices.Concat(words, []string{"--"}, l.arguments)
}

// isOn reports whether a flag that needs no value is switched on. Unlike a cli.Context, it also
// knows that for a command line with a mistake.
func (l commandLine) isOn(name string) bool {
	for _, typed := range slices.Backward(l.flags) {
		if typed.name == name {
			isOn, _ := strconv.ParseBool(typed.value) // urfave/cli reports a wrong value
			return isOn
		}
	}
	return false
}

// values returns the value of every flag.
func (l commandLine) values() []string {
	var values []string
	for _, typed := range l.flags {
		values = append(values, typed.value)
	}
	return values
}

// findFlag returns nil if the command has no flag of that name.
func findFlag(command *cli.Command, name string) cli.Flag {
	for _, f := range command.Flags {
		if slices.Contains(f.Names(), name) {
			return f
		}
	}
	return nil
}

func takesValue(command *cli.Command, name string) bool {
	f, ok := findFlag(command, name).(cli.DocGenerationFlag)
	return ok && f.TakesValue()
}

// A repeatCheck refuses a flag that takes one value and was given two, of which urfave/cli would silently keep the
// last. It goes at the end of a command's flags, as a cli.Flag with no name, since only a flag gets to see the parser.
type repeatCheck struct {
	repeatable []string
	conflict   func() error
}

func newRepeatCheck(flags []cli.Flag) *repeatCheck {
	check := &repeatCheck{}
	for _, f := range flags {
		if _, isRepeatable := f.(*cli.StringSliceFlag); isRepeatable {
			check.repeatable = append(check.repeatable, f.Names()...)
		}
	}
	return check
}

// Apply has the flags in set remember their values. urfave/cli calls it before it parses.
func (r *repeatCheck) Apply(set *flag.FlagSet) error {
	r.conflict = daemon.RefuseRepeatedFlags(set, r.repeatable...)
	return nil
}

func (r *repeatCheck) Names() []string { return nil }
func (r *repeatCheck) IsSet() bool     { return false }
func (r *repeatCheck) String() string  { return "" }

// run is called after parsing.
func (r *repeatCheck) run(c *cli.Context) error {
	if err := r.conflict(); err != nil {
		return usagef(c, "%w", err)
	}
	return nil
}
