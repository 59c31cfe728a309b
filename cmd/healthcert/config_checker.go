package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/nomad/nomadconf"
	"github.com/healthcert/healthcert/internal/setup/bootstrap"
	"github.com/healthcert/healthcert/internal/setup/checker"
	"github.com/healthcert/healthcert/internal/setup/record"
	"github.com/healthcert/healthcert/policy"
)

func checkerFlags() []cli.Flag {
	return append([]cli.Flag{
		nomadConfigFlag("by default, those that bootstrap read"),
		&cli.PathFlag{Name: "consul-token-file", Usage: "a `FILE` with a Consul token for the service definitions, the heartbeat or Prometheus's discovery"},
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
		Name: "relay-listen", Usage: "the relay's `HOST:PORT`, for http and consul-http, or the key publisher's, for jwks",
		DefaultText: "port 4652, for http on Nomad's bind address and else on 127.0.0.1; for jwks, " + checker.DefaultPublisherAddress,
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
	for _, spec := range checker.Specs() {
		flags := []string{"identity", "nomad-config"}
		if spec.Kind.UsesConsul() {
			flags = append(flags, "consul-token-file")
		} else if spec.Daemon == nil { // the checker asks gates itself, which may be other nodes'
			flags = append(flags, "gate", "agent-type")
		}
		flags = append(flags, discoveryFlagsFor(spec.Kind)...)
		switch spec.Kind {
		case checker.JWKS:
			flags = append(flags, "gate", "relay-listen")
		case checker.HTTP, checker.ConsulHTTP:
			flags = append(flags, "relay-listen")
		}
		kinds = append(kinds, configKind{string(spec.Kind), flags, func(c *cli.Context) ([]byte, error) { return renderChecker(c, spec) }})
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
	return checker.ConsulPolicy(agent.Consul, modes...), nil
}

// nomadAgentIfAny reads the Nomad config that is named, recorded or in its usual place. With none it returns Nomad's default names.
func nomadAgentIfAny(c *cli.Context) (nomadconf.Agent, error) {
	if c.IsSet("nomad-config") {
		return nomadconf.Load(c.StringSlice("nomad-config"))
	}
	if conf, err := loadConfig(c); err == nil {
		setup, err := record.LoadSetup(conf, record.Choices{})
		return setup.Agent, err
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nomadconf.Agent{}, err
	}
	if agent, err := nomadconf.Load([]string{"/etc/nomad.d"}); err == nil {
		return agent, nil
	}
	return nomadconf.Agent{Consul: nomadconf.Consul{ServerService: nomadconf.DefaultServerService, ClientService: nomadconf.DefaultClientService}}, nil
}

// renderChecker returns a checker's config, and prints the remaining steps to standard error.
func renderChecker(c *cli.Context, spec checker.Spec) ([]byte, error) {
	n, err := checkerNode(c, spec)
	if err != nil {
		return nil, err
	}
	text, err := spec.RenderForLoading(n)
	if err != nil {
		return nil, err
	}
	steps := spec.Steps(n)
	if spec.ReuseKey && !n.Identity.ReuseKey {
		steps = append(steps, fmt.Sprintf("Set reuse_key = true in identity %q, or a renewal can fall between the checker's reads of certificate and key", n.Identity.Label))
	}
	if spec.DefinesServices {
		steps = append(steps, `Add the output of "healthcert config nomad" to Nomad's config`)
	}
	if d := spec.Daemon; d != nil {
		steps = append(steps, fmt.Sprintf("Run %s: %s", d.Name(), d.CommandLine(n)))
	}
	for _, step := range steps {
		fmt.Fprintln(os.Stderr, "Next:", step)
	}
	return text, nil
}

// checkerNode gathers what a checker's config is rendered from. It reads a Consul token only
// from --consul-token-file, never from the recorded file, so that none is printed unasked.
func checkerNode(c *cli.Context, spec checker.Spec) (n checker.Node, err error) {
	n.AgentMode = nomad.Mode(c.String("agent-type"))
	if n.Config, err = loadConfig(c); err != nil {
		return n, err
	}
	if n.Identity, err = identityFor(c, n.Config, spec.Role); err != nil {
		return n, err
	}
	setup, err := record.LoadSetup(n.Config, record.Choices{NomadConfig: c.StringSlice("nomad-config"), RelayListen: c.String("relay-listen"), Gates: c.StringSlice("gate")})
	if err != nil {
		return n, err
	}
	n.Agent, n.RelayListen, n.Gates = setup.Agent, setup.RelayListen, setup.Gates
	if spec.Kind.CanDiscover() {
		n.Discovery, err = readDiscovery(c, n)
	}
	if err != nil || spec.Kind.AsksGates() {
		return n, err
	}
	switch {
	case spec.Kind == checker.JWKS:
		n.Publisher = checker.Publisher{Gates: c.StringSlice("gate"), Listen: c.String("relay-listen")}.Or(setup.Publisher)
	case len(n.Agent.Services()) == 0:
		return n, n.Config.Errorf("%s is for a node with a Nomad agent; set cert_file and key_file in the agent block, or give --nomad-config", spec.Kind)
	case setup.AgentGuessed:
		logger().Warn("assuming Nomad's default service names and ports; name its config with --nomad-config")
	}
	file := c.Path("consul-token-file")
	if file != "" {
		if n.ConsulToken, err = readfile.Secret(file); err != nil {
			return n, err
		}
		if file, err = filepath.Abs(file); err != nil {
			return n, err
		}
	}
	n.ConsulTokenFile = cmp.Or(file, setup.ConsulTokenFile)
	n.Probe, err = bootstrap.FindProbe()
	return n, err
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
