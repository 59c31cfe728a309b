package checker

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/healthcert/healthcert/internal/setup/shell"
)

// DaemonGroup is the group with which the packaged units run.
const DaemonGroup = "healthprobe"

// A Daemon is a healthprobe command that keeps running.
type Daemon struct {
	Command string
	// HasSocket is true if a socket unit of the same name holds its port.
	HasSocket bool
	// args returns the command's arguments, and env its environment as NAME=value pairs.
	args, env func(Node) []string
}

// Unit returns the name of the packaged systemd unit.
func (d *Daemon) Unit() string { return "healthprobe-" + d.Command }

// UnitNames returns the units to start or stop, as arguments of systemctl.
func (d *Daemon) UnitNames() string {
	if d.HasSocket {
		return d.Unit() + ".socket " + d.Unit()
	}
	return d.Unit()
}

// Name returns what the docs call the daemon.
func (d *Daemon) Name() string {
	if d.Command == string(JWKS) {
		return "the key publisher"
	}
	return "the " + d.Command
}

// EnvFileName returns the name of the unit's EnvironmentFile, which is in healthcert's config directory.
func (d *Daemon) EnvFileName() string { return d.Command + ".env" }

// CommandLine returns the shell command that runs the daemon without systemd.
func (d *Daemon) CommandLine(n Node) string {
	words := slices.Concat([]string{n.Probe, d.Command}, d.args(n))
	if env := d.env(n); len(env) > 0 {
		words = slices.Concat([]string{"env"}, env, words)
	}
	return shell.Join(words)
}

// EnvFile returns the unit's EnvironmentFile. systemd unquotes HEALTHPROBE_ARGS
// twice: as it reads the file, and as it splits the value into words. Both follow
// the shell's rules, except for a backslash between single quotes.
func (d *Daemon) EnvFile(n Node) ([]byte, error) {
	args, env := d.args(n), d.env(n)
	for _, word := range slices.Concat(args, env) {
		if !utf8.ValidString(word) || strings.ContainsFunc(word, func(r rune) bool { return r == '\\' || unicode.IsControl(r) }) {
			return nil, fmt.Errorf("%q cannot go in %s, because systemd would change a backslash, a control character or text that is not UTF-8; rename it", word, d.EnvFileName())
		}
	}
	out := fmt.Appendf(nil, "%s# The settings of %s.service. It holds no secret.\n", header, d.Unit())
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "$", `\$`, "`", "\\`")
	for _, pair := range slices.Concat([]string{"HEALTHPROBE_ARGS=" + shell.Join(args)}, env) {
		name, value, _ := strings.Cut(pair, "=")
		out = fmt.Appendf(out, "%s=\"%s\"\n", name, escape.Replace(value))
	}
	return out, nil
}
