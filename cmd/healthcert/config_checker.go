package main

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

func checkerFlags() []cli.Flag {
	return flagGroup("Checkers:",
		nomadConfigFlag(),
		&cli.PathFlag{Name: "consul-token-file", Usage: "the `FILE` with the heartbeat's or Prometheus's Consul token"},
		relayListenFlag(),
		&cli.StringSliceFlag{
			Name: "gate", Usage: "ask the gate at `HOST:PORT`", DefaultText: "what up used",
			Action: func(c *cli.Context, gates []string) error { return checkHostPorts(c, "gate", gates...) },
		},
		&cli.StringFlag{
			Name: "agent-type", Usage: "the agents' `TYPE`, server or client", DefaultText: "this node's, else server",
			Action: checkAgentType,
		},
	)
}

func checkAgentType(c *cli.Context, text string) error {
	if mode := nomad.Mode(text); mode != nomad.Server && mode != nomad.Client {
		return usagef(c, "--agent-type is server or client, not %q", text)
	}
	return nil
}

func checkerKinds() []configKind {
	checker := func(kind render.Kind, summary string, flags ...string) configKind {
		return configKind{
			name:    string(kind),
			summary: summary,
			flags:   append(flags, "identity", "nomad-config"),
			render:  func(c *cli.Context) ([]byte, error) { return renderChecker(c, kind) },
		}
	}
	return []configKind{
		checker(render.Consul, "heartbeat.env, for the heartbeat that attaches checks to Nomad's own services",
			"consul-token-file"),
		checker(render.HTTP, "relay.env, for the relay that answers a load balancer's plain HTTP check",
			"relay-listen"),
		checker(render.HAProxy, "an HAProxy backend that checks each agent through its gate",
			"gate", "agent-type", "discover", "gate-port", "consul-service", "consul-dns"),
		checker(render.Blackbox, "a blackbox_exporter module that checks an agent through its gate",
			"gate", "agent-type"),
		checker(render.Prometheus, "a Prometheus job that scrapes Nomad's metrics through the gates",
			"gate", "agent-type", "discover", "gate-port", "consul-service", "consul-token-file", "use-dns"),
		checker(render.JWKS, "jwks.env, for the publisher of Nomad's signing keys",
			"gate", "relay-listen"),
		{
			name:    "consul-policy",
			summary: "the least Consul ACL policy for the heartbeat's token",
			flags:   []string{"nomad-config", "agent-type"},
			render:  consulPolicy,
		},
	}
}

// consulPolicy also works before the node is set up, and away from any node, since the token must come first.
func consulPolicy(c *cli.Context) ([]byte, error) {
	agent, err := nomadAgentIfAny(c)
	if err != nil {
		return nil, err
	}
	var modes []nomad.Mode
	for _, service := range agent.Services() {
		modes = append(modes, service.Mode)
	}
	if c.IsSet("agent-type") {
		modes = []nomad.Mode{nomad.Mode(c.String("agent-type"))}
	} else if len(modes) == 0 {
		modes = []nomad.Mode{nomad.Server, nomad.Client}
	}
	return render.ConsulPolicy(agent.Consul, modes...), nil
}

// nomadAgentIfAny reads Nomad's settings. Where there are none, it returns Nomad's default names.
func nomadAgentIfAny(c *cli.Context) (nomadconf.Agent, error) {
	isNamed := c.IsSet("nomad-config")
	if !isNamed {
		if plan, err := inspect(c); !errors.Is(err, fs.ErrNotExist) {
			return plan.Facts.Agent, err
		}
	}
	agent, err := localHost(io.Discard).ReadNomad(c.Context, c.StringSlice("nomad-config"))
	if err != nil && !isNamed {
		return nomadconf.Agent{Consul: nomadconf.DefaultConsul()}, nil
	}
	return agent, err
}

// renderChecker returns a checker's config, and prints the remaining steps to standard error.
func renderChecker(c *cli.Context, kind render.Kind) ([]byte, error) {
	in, err := checkerInput(c, kind)
	if err != nil {
		return nil, err
	}
	text, err := kind.Render(in)
	if err != nil {
		return nil, err
	}
	for _, step := range remainingSteps(kind, in) {
		fmt.Fprintln(os.Stderr, "Next:", step)
	}
	return text, nil
}

func remainingSteps(kind render.Kind, in render.Input) []string {
	steps := kind.Steps(in)
	if kind.ReusesKey() && !in.Identity.ReuseKey {
		steps = append(steps, fmt.Sprintf("Set reuse_key = true in identity %q, "+
			"or a renewal can fall between the checker's reads of certificate and key", in.Identity.Label))
	}
	if hook := kind.OnRenew(); hook != nil && len(in.Identity.OnRenew) == 0 {
		steps = append(steps, fmt.Sprintf(
			`Set on_renew = ["%s"] in identity %q, or the checker will keep its certificate until it expires`,
			strings.Join(hook, `", "`), in.Identity.Label))
	}
	if daemon := kind.Daemon(); daemon != nil {
		steps = append(steps, fmt.Sprintf("Run %s: %s", daemon.Name, daemon.CommandLine(node.ProbePath(), in)))
	}
	return steps
}

// checkerInput returns the input from which set-up renders the checker's file, overridden by this command's flags.
func checkerInput(c *cli.Context, kind render.Kind) (in render.Input, err error) {
	plan, err := inspect(c)
	if err != nil {
		return in, err
	}
	in, _ = plan.InputFor(kind)
	if in.Identity.Label == "" || c.IsSet("identity") {
		if in.Identity, err = identityFor(c, in.Config, kind.Role()); err != nil {
			return in, err
		}
	}
	in.AgentMode = nomad.Mode(c.String("agent-type"))
	in.Listen = cmp.Or(c.String("relay-listen"), in.Listen)
	isNewExternalChecker := !plan.Spec.Has(kind) && kind.Daemon() == nil
	if c.IsSet("gate") {
		in.Gates = c.StringSlice("gate")
	} else if isNewExternalChecker && len(plan.Spec.Checkers) > 0 {
		in.Gates = plan.Spec.Checkers[0].Gates // it most likely asks the same gates
	}
	switch {
	case kind.CanDiscover():
		in.Discovery, err = readDiscovery(c, in)
	case kind.TakesGates(): // it needs no agent on this host
	case len(in.Agent.Services()) == 0:
		err = in.Config.Errorf("%s is for a node with a Nomad agent; "+
			"set cert_file and key_file in the agent block, or give --nomad-config", kind)
	case !plan.Facts.KnowsNomad():
		warnings().Warn("assuming Nomad's default service names and ports; name its config with --nomad-config")
	}
	if file := c.Path("consul-token-file"); file != "" && err == nil {
		in.ConsulTokenFile, err = filepath.Abs(file)
	}
	return in, err
}

// identityFor returns the identity that --identity names, or else the first of the role.
func identityFor(c *cli.Context, conf *config.Config, role policy.Role) (config.Identity, error) {
	identities, err := selectedIdentities(c, conf)
	if err != nil {
		return config.Identity{}, err
	}
	for _, id := range identities {
		if id.Profile.Name.Role() == role {
			return id, nil
		}
	}
	return config.Identity{}, conf.Errorf(
		"this config needs an identity with role = %q; add one, or name it with --identity", role)
}
