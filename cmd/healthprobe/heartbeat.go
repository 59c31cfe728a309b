package main

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net"
	"os"
	"runtime/debug"
	"strings"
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
	f.Func("metrics-listen", "", hostPort(&o.MetricsListen))
	f.Bool("fail-safe", true, "") // a stored heartbeat.env may hold this and --on-unknown, which change nothing
	f.StringVar(&o.Node, "node", "", "")
	f.Func("rpc-address", "", hostPort(&o.Agent.Local.RPC))
	f.Func("serf-address", "", hostPort(&o.Agent.Local.Serf))
	f.Func("advertise", "", hostPorts(&o.Agent.Advertised))
	serverGrace, clientGrace := f.Duration("server-grace", 0, ""), f.Duration("client-grace", 0, "")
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

func fillDefaults(o *heartbeat.Options) error {
	o.TTL = cmp.Or(o.TTL, max(heartbeat.DefaultTTL, heartbeat.ShortestTTL(o.Interval)))
	hostname, _ := os.Hostname() // an empty name is refused below
	name, err := policy.NewName(cmp.Or(o.Node, o.Checker.Credentials.Node(), hostname), "global", policy.Health)
	if o.Node = name.Node(); err != nil {
		return fmt.Errorf("%w; name the node with --node", err)
	}
	return nil
}

func hostPort(into *network.HostPort) func(string) error {
	return func(s string) (err error) {
		*into, err = network.ParseHostPort(s)
		return err
	}
}

// hostPorts reads a list with commas.
func hostPorts(into *[]network.HostPort) func(string) error {
	return func(list string) error {
		for s := range strings.SplitSeq(list, ",") {
			address, err := network.ParseHostPort(s)
			if err != nil {
				return err
			}
			if net.ParseIP(address.Host).IsUnspecified() {
				address.Host = ""
			}
			*into = append(*into, address)
		}
		return nil
	}
}
