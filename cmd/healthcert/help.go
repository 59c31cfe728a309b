package main

import (
	"slices"

	"github.com/urfave/cli/v2"
)

// printHelpDespiteArgument answers "COMMAND ARGUMENT --help", in which urfave/cli takes the argument for a subcommand.
func printHelpDespiteArgument(c *cli.Context, argument string) {
	if c.Command.Name == c.App.Name {
		_ = cli.ShowAppHelp(c) // it only prints
		return
	}
	command, kinds := c.Command, configKinds()
	if i := slices.IndexFunc(kinds, func(kind configKind) bool { return kind.name == argument }); i >= 0 && command.Name == "config" {
		command = kindHelp(command, kinds[i])
	}
	cli.HelpPrinter(c.App.Writer, cli.CommandHelpTemplate, command)
}

// kindHelp describes one KIND of the config command, with only the flags that apply to it.
func kindHelp(config *cli.Command, kind configKind) *cli.Command {
	flags := slices.DeleteFunc(slices.Clone(config.Flags), func(flag cli.Flag) bool {
		return flag != cli.HelpFlag && !slices.Contains(kind.flags, flag.Names()[0])
	})
	return &cli.Command{HelpName: config.HelpName + " " + kind.name, Usage: "print " + kindSummaries()[kind.name], Flags: flags}
}

// kindSummaries says what each KIND prints.
func kindSummaries() map[string]string {
	return map[string]string{
		"nomad":         "the Nomad config that stops Nomad from registering itself, if you define its services in Consul",
		"consul":        "heartbeat.env, for the heartbeat that attaches checks to Nomad's own services",
		"http":          "relay.env, for the relay that answers a load balancer's plain HTTP check",
		"consul-policy": "the least Consul ACL policy for the heartbeat's token",
		"haproxy":       "an HAProxy backend that checks each agent through its gate",
		"blackbox":      "a blackbox_exporter module that checks an agent through its gate",
		"prometheus":    "a Prometheus job that scrapes Nomad's metrics through the gates",
		"jwks":          "jwks.env, for the publisher of Nomad's signing keys",
		"vault-role":    "a Vault PKI role that signs only confined identities",
		"vault-policy":  "the Vault policy that lets a node use that role",
		"step-template": "a step-ca template that signs only confined identities",
	}
}
