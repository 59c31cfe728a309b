package heartbeat

import (
	"cmp"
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
	facts   *gatherer
	report  *reporter
	// sent and memory go into the next observation.
	sent   map[string]sentCheck
	memory memory
	// located is the last result of locate. It was made at locatedAt, for the service IDs in locatedFor.
	located    Agent
	locatedAt  time.Time
	locatedFor []string
	// loggedProblems keeps the log from repeating itself.
	loggedProblems string
}

// registerAgain makes the next beat register every check again.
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
	// Forget the checks that Consul has lost, so that they are registered again.
	maps.DeleteFunc(k.sent, func(id string, _ sentCheck) bool { return local.Checks[id].CheckID == "" })
	o := observation{
		node: k.Node, modes: k.modes(), grace: k.Grace, agent: k.locate(ctx, local),
		local: local, seenAs: client.SeenAs(), sent: k.sent, previous: k.memory, now: time.Now(),
	}
	found := k.watcher.latest()
	o.life, o.health = found.life, found.health

	d := decide(o)
	k.memory = d.next
	k.watcher.follow(target{o.agent, d.own})

	err = sendAll(ctx, client, d.writes, k.noteSent)
	if err != nil {
		d.problems = append(d.problems, "Consul did not take every check; see the heartbeat's log")
	}
	k.logProblems(summary(d.problems))
	unresolved := summary(append(d.problems, d.pending...))
	k.stats.cannotTell.Store(unresolved != "")
	report := k.facts.gather(found, summary(d.problems), o.now)
	return errors.Join(err, k.report.update(ctx, client, local, report, unresolved))
}

// logProblems logs what keeps the heartbeat from watching the agent, when that changes.
func (k *keeper) logProblems(problems string) {
	if problems != "" && problems != k.loggedProblems {
		k.log.Warn("the agent is not fully watched", "cause", problems)
	}
	k.loggedProblems = problems
}

// summary joins sentences, and leaves out repetitions.
func summary(sentences []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(sentences))), "; ")
}

// locate returns the agent with HostAddresses filled in. Host names in Local that lead to this host become addresses.
func (k *keeper) locate(ctx context.Context, local consul.Registry) Agent {
	ids := slices.Sorted(maps.Keys(local.Services))
	if slices.Equal(ids, k.locatedFor) && time.Since(k.locatedAt) < locateEvery {
		return k.located
	}
	agent := Agent{Local: k.Agent.Local, Advertised: k.Agent.Advertised}
	var err error
	agent.HostAddresses, err = network.HostAddresses()
	if err != nil {
		k.log.Error("cannot list this host's addresses; its unit must allow AF_NETLINK", "error", err)
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	for _, at := range []*network.HostPort{&agent.Local.HTTP, &agent.Local.RPC, &agent.Local.Serf} {
		addresses, _ := net.DefaultResolver.LookupHost(ctx, at.Host) // on an error the name stays, as another host's
		i := slices.IndexFunc(addresses, agent.isOnThisHost)
		if i >= 0 && !isLocalhost(at.Host) {
			at.Host = addresses[i]
		}
	}
	k.located, k.locatedAt, k.locatedFor = agent, time.Now(), ids
	return agent
}

// noteSent records a write for the next decision.
func (k *keeper) noteSent(w write, err error) {
	switch w := w.(type) {
	case registration:
		_, isRepeated := k.sent[w.check.ID]
		isTrial := w.check.ServiceID == consul.HeartbeatID(k.Node)
		if err == nil && !isRepeated && !isTrial {
			k.log.Info("attached a check",
				"service", w.check.ServiceID, "check", w.check.ID, "checks", cmp.Or(w.check.TCP, "the gate"))
		}
		k.sent[w.check.ID] = sentCheck{notes: w.check.Notes, registered: time.Now()}
	case update:
		if sent, isRegistered := k.sent[w.checkID]; isRegistered && err == nil {
			sent.output = w.output
			k.sent[w.checkID] = sent
		}
	}
}
