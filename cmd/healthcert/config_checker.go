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
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/node"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
)

func checkerFlags() []cli.Flag {
	return append([]cli.Flag{
		nomadConfigFlag("by default, those that set-up read"),
		&cli.PathFlag{Name: "consul-token-file", Usage: "a `FILE` with a Consul token for the heartbeat or Prometheus's discovery"},
		relayListenFlag(),
		&cli.StringSliceFlag{
			Name: "gate", Usage: "a gate's `HOST:PORT` for haproxy, blackbox, prometheus or jwks; repeatable (default: those that set-up recorded, or this node's)",
			Action: func(c *cli.Context, gates []string) error { return checkHostPorts(c, "gate", gates...) },
		},
		&cli.StringFlag{
			Name: "agent-type", Usage: "the `TYPE` of agent behind those gates, or for consul-policy: server or client", DefaultText: "this node's, else server",
			Action: func(c *cli.Context, kind string) error {
				if mode := nomad.Mode(kind); mode != nomad.Server && mode != nomad.Client {
					return usagef(c, "--agent-type is server or client, not %q", kind)
				}
				return nil
			},
		},
	}, discoveryFlags()...)
}

func relayListenFlag() cli.Flag {
	return &cli.StringFlag{
		Name: "relay-listen", Usage: "the relay's `HOST:PORT`, for http, or the key publisher's, for jwks",
		DefaultText: "for http, port 4652 on Nomad's bind address; for jwks, " + render.DefaultPublisherAddress,
		Action:      func(c *cli.Context, address string) error { return checkHostPorts(c, "relay-listen", address) },
	}
}

func checkHostPorts(c *cli.Context, flag string, values ...string) error {
	for _, value := range values {
		if !network.IsRemote(value) {
			return usagef(c, "--%s %q is not HOST:PORT", flag, value)
		}
	}
	return nil
}

func checkerKinds() (kinds []configKind) {
	for _, kind := range render.Kinds() {
		flags := append([]string{"identity", "nomad-config"}, discoveryFlagsFor(kind)...)
		for flag, applies := range map[string]bool{
			"consul-token-file": kind == render.Consul, "gate": kind.TakesGates(),
			"agent-type": kind.Daemon() == nil, "relay-listen": kind.Listens(),
		} {
			if applies {
				flags = append(flags, flag)
			}
		}
		kinds = append(kinds, configKind{string(kind), flags, func(c *cli.Context) ([]byte, error) { return renderChecker(c, kind) }})
	}
	return append(kinds, configKind{"consul-policy", []string{"nomad-config", "agent-type"}, consulPolicy})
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
	steps, label := kind.Steps(in), in.Identity.Label
	if kind.ReusesKey() && !in.Identity.ReuseKey {
		steps = append(steps, fmt.Sprintf(
			"Set reuse_key = true in identity %q, or a renewal can fall between the checker's reads of certificate and key", label))
	}
	if hook := kind.OnRenew(); hook != nil && len(in.Identity.OnRenew) == 0 {
		steps = append(steps, fmt.Sprintf(`Set on_renew = ["%s"] in identity %q, or the checker will keep its certificate until it expires`,
			strings.Join(hook, `", "`), label))
	}
	if d := kind.Daemon(); d != nil {
		steps = append(steps, fmt.Sprintf("Run %s: %s", d.Name, d.CommandLine(node.ProbePath(), in)))
	}
	for _, step := range steps {
		fmt.Fprintln(os.Stderr, "Next:", step)
	}
	return text, nil
}

// checkerInput returns what set-up renders the checker's file from, with this command's flags laid over it.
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
	in.AgentMode, in.Listen = nomad.Mode(c.String("agent-type")), cmp.Or(c.String("relay-listen"), in.Listen)
	if c.IsSet("gate") {
		in.Gates = c.StringSlice("gate")
	} else if checkers := plan.Spec.Checkers; !plan.Spec.Has(kind) && kind.Daemon() == nil && len(checkers) > 0 {
		in.Gates = checkers[0].Gates // a checker that is not set up most likely asks the same gates
	}
	switch {
	case kind.CanDiscover():
		in.Discovery, err = readDiscovery(c, in)
	case kind.TakesGates():
	case len(in.Agent.Services()) == 0:
		err = in.Config.Errorf("%s is for a node with a Nomad agent; set cert_file and key_file in the agent block, or give --nomad-config", kind)
	case !plan.Facts.KnowsNomad():
		logger().Warn("assuming Nomad's default service names and ports; name its config with --nomad-config")
	}
	if file := c.Path("consul-token-file"); file != "" && err == nil {
		in.ConsulTokenFile, err = filepath.Abs(file)
	}
	return in, err
}

// identityFor returns the identity that --identity names, or else the first of the role.
func identityFor(c *cli.Context, conf *config.Config, role policy.Role) (config.Identity, error) {
	var labels []string
	if c.IsSet("identity") {
		labels = append(labels, c.String("identity"))
	}
	identities, err := conf.Select(labels...)
	if err != nil {
		return config.Identity{}, err
	}
	for _, id := range identities {
		if id.Profile.Name.Role() == role {
			return id, nil
		}
	}
	return config.Identity{}, conf.Errorf("this config needs an identity with role = %q; add one, or name it with --identity", role)
}
