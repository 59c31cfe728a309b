package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/urfave/cli/v2"
)

// completionFlag is what the scripts for bash and zsh append to the words before the cursor.
const completionFlag = "--generate-bash-completion"

// printManPage prints urfave/cli's man page. That would leave out each command's description
// and the names of its flags' values, so each command's whole section is put into its Usage.
func printManPage(*cli.Context) error {
	app := newApp()
	app.Setup() // adds --help and --version
	for _, command := range app.Commands {
		command.Usage = manSection(app.Name, command)
		command.Flags, command.Subcommands = nil, nil
	}
	page, err := app.ToManWithSection(1)
	if err != nil {
		return err
	}
	_, err = fmt.Print(page)
	return err
}

// manSection describes a command in Markdown.
func manSection(program string, command *cli.Command) string {
	var text strings.Builder
	synopsis := strings.TrimSpace(fmt.Sprintf("%s %s [FLAGS] %s", program, command.Name, command.ArgsUsage))
	fmt.Fprintf(&text, "**%s**: %s\n\n%s", synopsis, command.Usage, command.Description)
	for _, subcommand := range command.Subcommands {
		fmt.Fprintf(&text, "\n\n**%s**\n: %s", subcommand.Name, subcommand.Usage)
		if names := flagNames(subcommand); len(names) > 0 {
			fmt.Fprintf(&text, " (%s)", strings.Join(names, ", "))
		}
	}
	heading := ""
	for _, flag := range command.VisibleFlags() {
		if grouped, ok := flag.(cli.CategorizableFlag); ok && grouped.GetCategory() != heading {
			heading = grouped.GetCategory()
			fmt.Fprintf(&text, "\n\n%s", heading)
		}
		name, usage, _ := strings.Cut(flag.String(), "\t")
		fmt.Fprintf(&text, "\n\n**%s**\n: %s", name, usage)
	}
	return text.String()
}

func printFishCompletions(*cli.Context) error {
	app := newApp()
	for _, command := range app.Commands {
		command.Flags = append(command.Flags, configFlag())
		for _, flag := range command.Flags {
			if path, ok := flag.(*cli.PathFlag); ok {
				path.TakesFile = true // or fish would offer no file names
			}
		}
		// Fish would offer the flags of "config consul" after any word "consul". The parent has them all.
		for _, subcommand := range command.Subcommands {
			subcommand.Flags, subcommand.HideHelp = nil, true
		}
	}
	script, err := app.ToFishCompletion()
	if err != nil {
		return err
	}
	_, err = fmt.Print(script)
	return err
}

// printCompletions answers completionFlag. It prints the command's subcommands and
// flags, or nothing if a flag's value comes next.
func printCompletions(c *cli.Context) {
	lastTyped := os.Args[len(os.Args)-2]
	name, isFlag := strings.CutPrefix(lastTyped, "--")
	if isFlag && (name == "config" || takesValue(c.Command, name)) {
		return
	}
	for _, command := range c.Command.VisibleCommands() {
		fmt.Println(command.Name)
	}
	for _, name := range append(flagNames(c.Command), "--config") {
		fmt.Println(name)
	}
}

// flagNames returns the command's flags as they are typed, with their dashes.
func flagNames(command *cli.Command) []string {
	var names []string
	for _, flag := range command.VisibleFlags() {
		names = append(names, "--"+flag.Names()[0])
	}
	return names
}
