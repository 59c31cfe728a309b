package main

import (
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
)

// printManPage prints urfave/cli's man page. By itself that leaves out each command's
// description and the names of its flags' values, so they go into the command's Markdown.
func printManPage(*cli.Context) error {
	app := newApp()
	app.Setup() // adds --help and --version
	for _, command := range app.Commands {
		command.Usage = fmt.Sprintf("**%s %s [FLAGS]%s**: %s\n\n%s",
			app.Name, command.Name, strings.TrimRight(" "+command.ArgsUsage, " "), command.Usage, command.Description)
		for _, flag := range command.Flags {
			name, usage, _ := strings.Cut(flag.String(), "\t")
			command.Usage += fmt.Sprintf("\n\n**%s**\n: %s", name, usage)
		}
		command.Flags = nil
	}
	page, err := app.ToManWithSection(1)
	if err == nil {
		_, err = fmt.Print(page)
	}
	return err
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
	}
	script, err := app.ToFishCompletion()
	if err == nil {
		_, err = fmt.Print(script)
	}
	return err
}

// completeFlags returns a command's answer to --generate-bash-completion, which the
// scripts for bash and zsh append to the words before the cursor. It prints what
// completeArgs prints and then every flag, or nothing if a flag's value comes next.
func completeFlags(completeArgs cli.BashCompleteFunc) cli.BashCompleteFunc {
	return func(c *cli.Context) {
		previous, isFlag := strings.CutPrefix(os.Args[len(os.Args)-2], "--")
		if isFlag && (previous == "config" || takesValue(c.Command, previous)) {
			return
		}
		if completeArgs != nil {
			completeArgs(c)
		}
		for _, command := range c.Command.VisibleCommands() {
			fmt.Println(command.Name)
		}
		for _, flag := range slices.Concat(c.Command.VisibleFlags(), []cli.Flag{configFlag()}) {
			fmt.Println("--" + flag.Names()[0])
		}
	}
}
