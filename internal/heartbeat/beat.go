package heartbeat

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/network"
)

const (
	// locateEvery is how often the host's addresses are read while Consul's services stay the same.
	// That is slow on a host with hundreds of containers.
	locateEvery   = 10 * time.Second
	lookupTimeout = time.Second
)

// A keeper keeps a TCPCheck and a VerdictCheck on each of the agent's services, and a service of its own.
type keeper struct {
	Options
	log     *slog.Logger
	stats   *stats
	watcher *watcher
	report  reporter
	// sent and memory go into the next observation.
	sent   map[string]sentCheck
	memory memory
	// located is the agent with the host's addresses as they were at locatedAt, when Consul had locatedFor.
	located    Agent
	locatedAt  time.Time
	locatedFor []string
	// doubts are those that were last logged.
	doubts string
}

// registerAgain has the next beat register every check again.
func (k *keeper) registerAgain() {
	clear(k.sent)
	k.report.registerAgain()
}

// beat observes, decides and writes.
func (k *keeper) beat(ctx context.Context, client *consul.Client) error {
	local, err := client.LocalRegistry(ctx)
	if err != nil {
		return err
	}
	maps.DeleteFunc(k.sent, func(id string, _ sentCheck) bool { return local.Checks[id].CheckID == "" })
	o := observation{
		node: k.Node, modes: k.modes(), grace: k.Grace, agent: k.locate(ctx, local),
		local: local, seenAs: client.SeenAs(), sent: k.sent, previous: k.memory, now: time.Now(),
	}
	o.life, o.health = k.watcher.latest()

	d := decide(o)
	k.memory = d.next
	k.watcher.follow(target{o.agent, d.own})

	err = sendAll(ctx, client, d.writes, k.noteSent)
	if err != nil {
		d.doubts = append(d.doubts, "Consul did not take every check; see the heartbeat's log")
	}
	if doubts := summary(d.doubts); doubts != k.doubts {
		k.doubts = doubts
		if doubts != "" {
			k.log.Warn("the agent is not fully watched", "cause", doubts)
		}
	}
	shortfall := summary(append(d.doubts, d.pending...))
	k.stats.cannotTell.Store(shortfall != "")
	return errors.Join(err, k.report.update(ctx, client, local, shortfall))
}

// summary joins sentences, and leaves out repetitions.
func summary(sentences []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(sentences))), "; ")
}

// locate returns the agent with this host's addresses, and with addresses in place of its local names.
func (k *keeper) locate(ctx context.Context, local consul.Registry) Agent {
	ids := slices.Sorted(maps.Keys(local.Services))
	if slices.Equal(ids, k.locatedFor) && time.Since(k.locatedAt) < locateEvery {
		return k.located
	}
	agent := Agent{Local: k.Agent.Local, Advertised: k.Agent.Advertised}
	var err error
	if agent.HostAddresses, err = network.HostAddresses(); err != nil {
		k.log.Error("cannot list this host's addresses; its unit must allow AF_NETLINK", "error", err)
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, at := range []*network.HostPort{&agent.Local.HTTP, &agent.Local.RPC, &agent.Local.Serf} {
		addresses, _ := net.DefaultResolver.LookupHost(ctx, at.Host) // a name that stays is not on this host
		if i := slices.IndexFunc(addresses, agent.isOnThisHost); i >= 0 && !isLocalhost(at.Host) {
			at.Host = addresses[i]
		}
	}
	k.located, k.locatedAt, k.locatedFor = agent, time.Now(), ids
	return agent
}
