package render

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// A Daemon is a healthprobe command that keeps running.
type Daemon struct {
	Command string
	// Name is what the docs call it.
	Name string
	// args returns the command's arguments, and env, if set, its environment as NAME=value pairs.
	args, env func(Input) []string
}

// argsVariable holds a daemon's arguments in its unit's EnvironmentFile.
const argsVariable = "HEALTHPROBE_ARGS"

func (d *Daemon) environment(in Input) []string {
	if d.env == nil {
		return nil
	}
	return d.env(in)
}

// CommandLine returns the shell command that runs the daemon without systemd. program is the path of healthprobe.
func (d *Daemon) CommandLine(program string, in Input) string {
	words := slices.Concat([]string{program, d.Command}, d.args(in))
	if env := d.environment(in); len(env) > 0 {
		words = slices.Concat([]string{"env"}, env, words)
	}
	return Shell(words...)
}

// envFile returns the unit's EnvironmentFile. systemd unquotes the arguments twice: as it reads the file, and as
// it splits the value into words. Both follow the shell's rules, except for a backslash between single quotes.
func (d *Daemon) envFile(in Input) ([]byte, error) {
	args, env := d.args(in), d.environment(in)
	for _, word := range slices.Concat(args, env) {
		hasSpecial := strings.ContainsRune(word, '\\') || strings.ContainsFunc(word, unicode.IsControl)
		if hasSpecial || !utf8.ValidString(word) {
			return nil, fmt.Errorf("%q cannot go in %s.env, because systemd would change a backslash, "+
				"a control character or text that is not UTF-8; rename it", word, d.Command)
		}
	}
	out := fmt.Appendf(nil, "%s# The settings of healthprobe-%s.service. It holds no secret.\n", header, d.Command)
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	for _, pair := range slices.Concat([]string{argsVariable + "=" + Shell(args...)}, env) {
		name, value, _ := strings.Cut(pair, "=")
		out = fmt.Appendf(out, "%s=\"%s\"\n", name, escape.Replace(value))
	}
	return out, nil
}

// Shell returns a command line for people to paste. It quotes each word that a POSIX shell would split or expand.
func Shell(words ...string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_./:=@,+"
	quoted := make([]string, len(words))
	for i, word := range words {
		hasSpecial := strings.Trim(word, plain) != ""
		if word == "" || hasSpecial {
			word = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
		quoted[i] = word
	}
	return strings.Join(quoted, " ")
}
