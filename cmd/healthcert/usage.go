package main

import (
	"fmt"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/check"
	"github.com/healthcert/healthcert/internal/fleet"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/renew"
)

// A usageError is a mistake in the command line. healthcert exits 2 for it.
type usageError struct {
	cause error
	fix   string
}

func (e usageError) Error() string { return e.cause.Error() + "; " + e.fix }

// usagef returns a usageError that points to the command's help, which also covers its subcommands.
func usagef(c *cli.Context, format string, args ...any) error {
	const programAndCommand = 2
	names := strings.Fields(c.Command.HelpName)
	command := strings.Join(names[:min(len(names), programAndCommand)], " ")
	return usageError{cause: fmt.Errorf(format, args...), fix: fmt.Sprintf(`see "%s --help"`, command)}
}

// printJSON prints the mistake in the form of the command's other failures. A command without --json prints nothing.
func (e usageError) printJSON(command string) error {
	switch command {
	case "up", "down":
		problem := node.Problem{What: e.cause.Error(), Fix: e.fix}
		return printJSON(node.Outcome{Checkers: []render.Kind{}, Problems: []node.Problem{problem}, Steps: []string{}})
	case "status":
		return printJSON(statusReport{Identities: []renew.Status{}})
	case "verify":
		return printJSON(check.Report{Checks: []check.ReportRow{}})
	case "fleet":
		return printJSON(fleet.Report{Nodes: []fleet.Node{}})
	}
	return nil
}

func onUsageError(c *cli.Context, err error, _ bool) error { return usagef(c, "%w", err) }

func refuseArguments(c *cli.Context) error {
	if c.NArg() > 0 {
		return usagef(c, "unexpected argument %q", c.Args().First())
	}
	return nil
}

// requireFlags returns a usage error if one of the flags is empty. urfave/cli's own
// Required is not used, because its error would exit 1 and not 2.
func requireFlags(c *cli.Context, flags ...string) error {
	for _, flag := range flags {
		if c.String(flag) == "" {
			return usagef(c, "--%s is required", flag)
		}
	}
	return nil
}

// givenFlags returns those of the flags that are on the command line.
func givenFlags(c *cli.Context, flags ...string) []string {
	var given []string
	for _, flag := range flags {
		if c.IsSet(flag) {
			given = append(given, flag)
		}
	}
	return given
}

func atMostOne(c *cli.Context, flags ...string) error {
	if given := givenFlags(c, flags...); len(given) > 1 {
		return usagef(c, "--%s and --%s cannot be given together", given[0], given[1])
	}
	return nil
}

func checkHostPorts(c *cli.Context, flag string, values ...string) error {
	for _, value := range values {
		if !network.IsRemote(value) {
			return usagef(c, "--%s %q is not HOST:PORT", flag, value)
		}
	}
	return nil
}

// warnIgnored warns if a flag that the command will not use is given. That is no error, because
// scripts give one --config to every command, and add --undo to the line that set a node up.
func warnIgnored(c *cli.Context, flag, why string) {
	if c.IsSet(flag) {
		warnings().Warn(fmt.Sprintf("--%s is ignored: %s", flag, why))
	}
}

func warnConfigIgnored(c *cli.Context) { warnIgnored(c, "config", "this command reads no config file") }
