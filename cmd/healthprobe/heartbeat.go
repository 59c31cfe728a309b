package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"runtime/debug"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/daemon"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/policy"
)

func runHeartbeat(args []string) int {
	daemon.UseOneCore()
	debug.SetGCPercent(25) // or Go would let 4 MiB of garbage gather, beside 1 MiB that is in use
	f := newFlags("heartbeat")
	o := heartbeat.Options{Consul: consul.Options{}.WithEnvironment()}
	f.DurationVar(&o.Interval, "interval", heartbeat.DefaultInterval, "")
	f.DurationVar(&o.TTL, "ttl", heartbeat.DefaultTTL, "")
	f.Func("metrics-listen", "", hostPort(&o.MetricsListen))
	f.BoolVar(&o.FailSafe, "fail-safe", false, "")
	f.StringVar(&o.Node, "node", "", "")
	f.Func("rpc-address", "", hostPort(&o.RPC))
	f.Func("serf-address", "", hostPort(&o.Serf))
	onlyClear := f.Bool("clear", false, "")
	err := f.parse(args)
	if o.Checker, o.OnUnknown = f.checker, f.onUnknown; err == nil {
		err = settleFailSafe(&o, f)
	}
	if err == nil {
		err = o.Validate()
	}
	return serve(err, func(ctx context.Context, log *slog.Logger) error {
		if !*onlyClear {
			return heartbeat.Run(ctx, o, log)
		} else if o.FailSafe {
			return heartbeat.Clear(ctx, o)
		}
		return nil // the packaged unit asks for this whichever way the heartbeat runs
	})
}

// settleFailSafe fills in the defaults of --fail-safe, and refuses flags that it or its absence would ignore.
func settleFailSafe(o *heartbeat.Options, f *flags) error {
	given := map[string]bool{}
	f.Visit(func(flag *flag.Flag) { given[flag.Name] = true })
	switch {
	case !o.FailSafe && (given["node"] || given["rpc-address"] || given["serf-address"]):
		return errors.New("--node, --rpc-address and --serf-address are for --fail-safe")
	case !o.FailSafe:
		return nil
	case given["on-unknown"] && o.OnUnknown != probe.Healthy:
		return errors.New(`with --fail-safe, "cannot tell" always passes; leave out --on-unknown`)
	}
	if !given["ttl"] {
		o.TTL = max(heartbeat.DefaultFailSafeTTL, 3*o.Interval)
	}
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
