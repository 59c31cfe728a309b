package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/policy"
)

const heartbeatUsage = `Usage: healthprobe heartbeat [flags] TARGET

Keeps Consul checks on the services that Nomad registered. TARGET is the agent's
gate, as gate://HOST:PORT or gate+unix:///PATH. Consul is found by the usual
CONSUL_* variables.
` + daemonExitHelp

func runHeartbeat(args []string) int {
	daemon.UseOneCore()
	debug.SetGCPercent(25) // or Go would let 4 MiB of garbage gather, beside 1 MiB that is in use
	f := newFlags("heartbeat", heartbeatUsage)
	o := heartbeat.Options{Consul: consul.FromEnvironment(os.Getenv)}
	f.DurationVar(&o.Interval, "interval", heartbeat.DefaultInterval, "the `DURATION` between checks")
	f.DurationVar(&o.TTL, "ttl", 0, "the `DURATION` of silence that turns the service \"healthcert\" critical (default: "+
		heartbeat.DefaultTTL.String()+")")
	f.DurationVar(&o.ReportEvery, "report-every", heartbeat.DefaultReportEvery,
		"the least `DURATION` between unchanged reports for \"healthcert fleet\"")
	f.Func("metrics-listen", "serve Prometheus metrics at `HOST:PORT`", hostPort(&o.MetricsListen))
	f.StringVar(&o.Node, "node", "", "the node's `NAME` (default: the identity's)")
	f.Func("rpc-address", "the `HOST:PORT` at which this machine reaches a server's RPC",
		hostPort(&o.Agent.Local.RPC))
	f.Func("serf-address", "the `HOST:PORT` at which this machine reaches a server's Serf",
		hostPort(&o.Agent.Local.Serf))
	f.Func("advertise", "the agent's addresses in Consul, as `HOST:PORT,...`; :PORT matches any local address",
		hostPorts(&o.Agent.Advertised))
	serverGrace := f.Duration("server-grace", 0, "keep a failing server in DNS for `DURATION` (default: 0s)")
	clientGrace := f.Duration("client-grace", 0, "keep a failing client in DNS for `DURATION` (default: 0s)")
	onlyClear := f.Bool("clear", false, "set the checks to passing, and exit; for a supervisor to run after a stop")
	// A stored heartbeat.env may hold these two, which change nothing. With no usage text, they are hidden.
	f.Bool("fail-safe", true, "")
	f.Lookup("on-unknown").Usage = ""
	f.groups = []daemon.FlagGroup{
		{Heading: "The agent:", Names: []string{"node", "advertise", "rpc-address", "serf-address"}},
		{Heading: "Timing:", Names: []string{"interval", "ttl", "server-grace", "client-grace", "report-every"}},
	}
	err := f.parse(args)
	o.Checker = f.checker
	o.Agent.Local.HTTP, _ = network.ParseHostPort(o.Checker.Fallback) // zero if there is none
	o.Grace = map[nomad.Mode]time.Duration{nomad.Server: *serverGrace, nomad.Client: *clientGrace}
	if err == nil {
		err = fillDefaults(&o)
	}
	if err == nil {
		err = o.Validate()
	}
	return f.serve(err, func(ctx context.Context, log *slog.Logger) error {
		if *onlyClear {
			return heartbeat.Clear(ctx, o)
		}
		return heartbeat.Run(ctx, o, log)
	})
}

// fillDefaults chooses the TTL and the node's name, where the flags have not.
func fillDefaults(o *heartbeat.Options) error {
	o.TTL = cmp.Or(o.TTL, max(heartbeat.DefaultTTL, heartbeat.ShortestTTL(o.Interval)))
	node := o.Node
	if node == "" {
		hostname, _ := os.Hostname() // an empty name is refused below
		node = cmp.Or(o.Checker.Credentials.Node(), hostname)
	}
	name, err := policy.NewName(node, "global", policy.Health) // only the node's part is used, so any region will do
	if err != nil {
		return fmt.Errorf("%w; name the node with --node", err)
	}
	o.Node = name.Node()
	return nil
}
