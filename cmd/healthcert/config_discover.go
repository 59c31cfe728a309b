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
	return []cli.Flag{
		&cli.BoolFlag{Name: "discover", Usage: "have haproxy or prometheus find the gates through Nomad's services in Consul", DisableDefaultText: true},
		&cli.StringFlag{Name: "gate-port", Usage: "with --discover, the `PORT` of every gate", DefaultText: "that of the recorded gates or this node's, else 4649"},
		&cli.StringFlag{Name: "consul-service", Usage: "with --discover, the agents' service `NAME`", DefaultText: "as in this node's Nomad config, else nomad or nomad-client"},
		&cli.StringFlag{
			Name: "consul-dns", Usage: "with haproxy --discover, the `HOST:PORT` of Consul's DNS", Value: "127.0.0.1:8600",
			Action: func(c *cli.Context, address string) error { return checkHostPorts(c, "consul-dns", address) },
		},
		&cli.BoolFlag{Name: "use-dns", Usage: "with prometheus --discover, ask the host's resolver and not Consul's API", DisableDefaultText: true},
	}
}

// discoveryFlagsFor returns --discover and the flags that go with it for a kind, if it has any.
func discoveryFlagsFor(kind render.Kind) []string {
	if !kind.CanDiscover() {
		return nil
	} else if kind == render.HAProxy {
		return []string{"discover", "gate-port", "consul-service", "consul-dns"}
	}
	return []string{"discover", "gate-port", "consul-service", "consul-token-file", "use-dns"}
}

// readDiscovery returns nil without --discover.
func readDiscovery(c *cli.Context, in render.Input) (d *render.Discovery, err error) {
	if !c.Bool("discover") {
		for _, flag := range []string{"gate-port", "consul-service", "consul-dns", "consul-token-file", "use-dns"} {
			if c.IsSet(flag) {
				return nil, usagef(c, "--%s needs --discover", flag)
			}
		}
		return nil, nil
	}
	if err := cmp.Or(atMostOne(c, "discover", "gate"), atMostOne(c, "use-dns", "consul-token-file")); err != nil {
		return nil, err
	}
	d = &render.Discovery{Service: c.String("consul-service"), UseDNS: c.Bool("use-dns")}
	if !c.IsSet("gate-port") {
		d.GatePort = usualGatePort(in)
	} else if d.GatePort, err = network.ParsePort(c.String("gate-port")); err != nil {
		return nil, usagef(c, "--gate-port: %w", err)
	}
	if d.DNS, err = network.ParseHostPort(c.String("consul-dns")); err != nil {
		return nil, usagef(c, "--consul-dns: %w", err)
	}
	// The token in the environment is the operator's own, and not for Prometheus.
	d.API = consul.FromEnvironment(os.Getenv)
	d.API.TokenFile = c.Path("consul-token-file")
	for _, path := range []*string{&d.API.TokenFile, &d.API.CAFile, &d.API.CertFile, &d.API.KeyFile} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return d, err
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
