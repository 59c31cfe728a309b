package clidoc

import (
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/setup/shell"
)

// takesPath is true of a flag whose value the shell should complete as a file.
func (f Flag) takesPath() bool { return slices.Contains([]string{"FILE", "DIR", "PATH"}, f.Value) }

func quote(word string) string { return shell.Join([]string{word}) }

func (c Command) commandNames() (names []string) {
	for _, sub := range c.Commands {
		names = append(names, sub.Name)
	}
	return names
}

// flagsOf returns the flags that may follow a command: its own, then the program's.
func (c Command) flagsOf(sub Command) []Flag {
	return Command{Body: slices.Concat(sub.Body, c.Body)}.Flags()
}

// Bash returns the program's completion for bash.
func Bash(c Command) string {
	var cases strings.Builder
	writeCase := func(pattern string, flags []Flag, words []string) {
		var names, paths, values []string
		for _, f := range flags {
			if names = append(names, "--"+f.Name); f.takesPath() {
				paths = append(paths, "--"+f.Name)
			} else if f.Value != "" {
				values = append(values, "--"+f.Name)
			}
		}
		join := func(words []string) string { return quote(strings.Join(words, " ")) }
		fmt.Fprintf(&cases, "  %s) flags=%s paths=%s values=%s words=%s ;;\n", pattern, join(names), join(paths), join(values), join(words))
	}
	for _, sub := range c.Commands {
		writeCase(sub.Name, c.flagsOf(sub), sub.Choices)
	}
	writeCase("*", c.Flags(), c.commandNames())
	return fmt.Sprintf(`_%[1]s() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local commands=%[2]s command word flags paths values words
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [[ -z $command && " $commands " == *" $word "* ]] && command=$word
  done
  case $command in
%[3]s  esac
  COMPREPLY=()
  if [[ " $paths " == *" $previous "* ]]; then
    compopt -o default 2>/dev/null
  elif [[ " $values " != *" $previous "* ]]; then
    [[ $current == -* || -z $words ]] && words=$flags
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
  fi
  return 0
}
complete -F _%[1]s %[1]s
`, c.Name, quote(strings.Join(c.commandNames(), " ")), cases.String())
}

// Zsh returns the program's completion for zsh.
func Zsh(c Command) string {
	escape := strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`).Replace
	specs := func(flags []Flag, argument string, words []string) string {
		var specs []string
		for _, f := range flags {
			spec := fmt.Sprintf("*--%s[%s]", f.Name, escape(f.Usage))
			if f.takesPath() {
				spec += ":" + f.Value + ":_files"
			} else if f.Value != "" {
				spec += ":" + escape(f.Value) + ": "
			}
			specs = append(specs, spec)
		}
		if len(words) > 0 {
			specs = append(specs, argument+":("+strings.Join(words, " ")+")")
		}
		return shell.Join(specs)
	}
	var b strings.Builder
	fmt.Fprintf(&b, "#compdef %s\nlocal curcontext=$curcontext state line\n", c.Name)
	fmt.Fprintf(&b, "_arguments -C %s '(-)*:: :->rest'\n[[ $state == rest ]] || return\ncase $line[1] in\n", specs(c.Flags(), "(-)1:command", c.commandNames()))
	for _, sub := range c.Commands {
		fmt.Fprintf(&b, "  %s) _arguments %s ;;\n", sub.Name, specs(c.flagsOf(sub), "1:kind", sub.Choices))
	}
	b.WriteString("esac\n")
	return b.String()
}

// Fish returns the program's completion for fish.
func Fish(c Command) string {
	var b strings.Builder
	quote := func(text string) string { return "'" + strings.NewReplacer(`\`, `\\`, "'", `\'`).Replace(text) + "'" }
	complete := func(format string, args ...any) {
		fmt.Fprintf(&b, "complete -c %s %s\n", c.Name, fmt.Sprintf(format, args...))
	}
	writeFlags := func(condition string, flags []Flag) {
		for _, f := range flags {
			value := ""
			if f.takesPath() {
				value = " -rF"
			} else if f.Value != "" {
				value = " -x"
			}
			complete("%s-l %s%s -d %s", condition, f.Name, value, quote(f.Usage))
		}
	}
	complete("-f")
	writeFlags("", c.Flags())
	for _, sub := range c.Commands {
		complete("-n 'not __fish_seen_subcommand_from %s' -a %s -d %s", strings.Join(c.commandNames(), " "), sub.Name, quote(sub.Summary))
		within := "-n '__fish_seen_subcommand_from " + sub.Name + "' "
		writeFlags(within, sub.Flags())
		if len(sub.Choices) > 0 {
			complete("%s-a %s", within, quote(strings.Join(sub.Choices, " ")))
		}
	}
	return b.String()
}
