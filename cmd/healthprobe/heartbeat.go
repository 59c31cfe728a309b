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

func runHeartbeat(args []string) int {
	daemon.UseOneCore()
	debug.SetGCPercent(25) // or Go would let 4 MiB of garbage gather, beside 1 MiB that is in use
	f := newFlags("heartbeat")
	o := heartbeat.Options{Consul: consul.FromEnvironment(os.Getenv)}
	f.DurationVar(&o.Interval, "interval", heartbeat.DefaultInterval, "")
	f.DurationVar(&o.TTL, "ttl", 0, "")
	f.DurationVar(&o.ReportEvery, "report-every", heartbeat.DefaultReportEvery, "")
	f.Func("metrics-listen", "", hostPort(&o.MetricsListen))
	f.Bool("fail-safe", true, "") // a stored heartbeat.env may hold this and --on-unknown, which change nothing
	f.StringVar(&o.Node, "node", "", "")
	f.Func("rpc-address", "", hostPort(&o.Agent.Local.RPC))
	f.Func("serf-address", "", hostPort(&o.Agent.Local.Serf))
	f.Func("advertise", "", hostPorts(&o.Agent.Advertised))
	serverGrace := f.Duration("server-grace", 0, "")
	clientGrace := f.Duration("client-grace", 0, "")
	onlyClear := f.Bool("clear", false, "")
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
	return serve(err, func(ctx context.Context, log *slog.Logger) error {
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
