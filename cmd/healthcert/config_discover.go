package main

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/urfave/cli/v2"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/render"
)

func discoveryFlags() []cli.Flag {
	return flagGroup("Discovery:",
		switchFlag("discover", "have haproxy or prometheus find the gates in Consul"),
		&cli.StringFlag{Name: "gate-port", Usage: "every gate's `PORT`", DefaultText: "what up used, else 4649"},
		&cli.StringFlag{Name: "consul-service", Usage: "the agents' service `NAME`", DefaultText: "as in Nomad's config"},
		&cli.StringFlag{
			Name: "consul-dns", Usage: "Consul's DNS `HOST:PORT`, for haproxy",
			Value: "127.0.0.1:8600", DefaultText: "127.0.0.1:8600",
			Action: func(c *cli.Context, address string) error { return checkHostPorts(c, "consul-dns", address) },
		},
		switchFlag("use-dns", "have prometheus ask DNS instead of Consul's API"),
	)
}

// readDiscovery returns nil without --discover.
func readDiscovery(c *cli.Context, in render.Input) (*render.Discovery, error) {
	if !c.Bool("discover") {
		given := givenFlags(c, "gate-port", "consul-service", "consul-dns", "consul-token-file", "use-dns")
		if len(given) > 0 {
			return nil, usagef(c, "--%s needs --discover", given[0])
		}
		return nil, nil
	}
	err := cmp.Or(atMostOne(c, "discover", "gate"), atMostOne(c, "use-dns", "consul-token-file"))
	if err != nil {
		return nil, err
	}
	d := &render.Discovery{Service: c.String("consul-service"), GatePort: usualGatePort(in), UseDNS: c.Bool("use-dns")}
	if c.IsSet("gate-port") {
		if d.GatePort, err = network.ParsePort(c.String("gate-port")); err != nil {
			return nil, usagef(c, "--gate-port: %w", err)
		}
	}
	if d.DNS, err = network.ParseHostPort(c.String("consul-dns")); err != nil {
		return nil, usagef(c, "--consul-dns: %w", err)
	}
	d.API, err = consulForPrometheus(c)
	return d, err
}

// consulForPrometheus returns the CONSUL_* settings with absolute paths, and with the token of --consul-token-file.
func consulForPrometheus(c *cli.Context) (api consul.Options, err error) {
	api = consul.FromEnvironment(os.Getenv)
	api.TokenFile = c.Path("consul-token-file") // the token in the environment is the operator's own
	for _, path := range []*string{&api.TokenFile, &api.CAFile, &api.CertFile, &api.KeyFile} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return api, err
		}
	}
	return api, nil
}

// usualGatePort returns the port of the gates that this host knows.
func usualGatePort(in render.Input) int {
	var recorded network.HostPort
	if len(in.Gates) > 0 {
		recorded, _ = network.ParseHostPort(in.Gates[0])
	}
	own, _ := network.ParseHostPort(in.Config.Gate.Listen.Local().Addr) // a socket has no port
	usual, _ := network.ParseHostPort(config.DefaultGateListen)
	return cmp.Or(recorded.Port, own.Port, usual.Port)
}
