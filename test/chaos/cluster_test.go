//go:build chaos

package chaos_test

import (
	"context"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// A cluster is three Nomad servers and two clients, each with a Consul agent of its own, and a Consul server.
type cluster struct {
	t      testing.TB
	consul *rig.Consul
	// defect is nil, except in the controls.
	defect defect
	// nodes has the servers first.
	nodes    []*node
	watcher  *watcher
	timeline *timeline
	totals   *tally
	// random makes the choices of the current fault.
	random *mathrand.Rand
	// waitedBefore is how long each thread had waited for a core when the current fault began.
	waitedBefore coreWaits

	// ctx ends the goroutines in background, which supervise and watch.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
}

// quiet keeps a failed test from showing the output of each of the hundreds of processes that it has started.
type quiet struct{ testing.TB }

func (quiet) Failed() bool { return false }

func startCluster(t *testing.T, totals *tally, defect defect) *cluster {
	rig.NeedRoot(t)             // to mount a tmpfs
	rig.Binary(t, "healthcert") // so that the build does not starve a running cluster
	c := &cluster{t: quiet{t}, defect: defect, timeline: new(timeline), totals: totals}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	c.consul = rig.StartConsul(c.t, rig.ConsulOptions{ACL: true, OnlyPassing: true, NoScripts: true})
	ca := rig.NomadCA(t)
	for _, name := range []string{"server-1", "server-2", "server-3"} {
		c.nodes = append(c.nodes, c.startNode(rig.NomadOptions{Name: name, CA: ca, Expect: 3}))
	}
	for _, name := range []string{"client-1", "client-2"} {
		c.nodes = append(c.nodes, c.startNode(rig.NomadOptions{Name: name, Join: c.nodes[0].Nomad}))
	}
	c.watcher = c.startWatcher()
	for _, n := range c.nodes {
		c.install(n)
	}
	c.awaitRecovery()
	if found := c.watcher.takeViolations(); len(found) > 0 {
		t.Errorf("setting up broke a promise:\n%s", c.explain(found))
	}
	return c
}

// stop must run before the test's cleanups, which kill the processes.
func (c *cluster) stop() {
	c.cancel()
	c.background.Wait()
}

// play injects one fault, mends it, waits until all is well again, and returns the violations.
func (c *cluster) play(card card) []violation {
	start := time.Now()
	c.random, c.waitedBefore = mathrand.New(mathrand.NewPCG(card.seed, 0)), c.readCoreWaits()
	c.timeline.begin(fmt.Sprintf("fault %d: %s", card.number, card.kind.name))
	n := card.kind.choose(c)
	c.timeline.add("the node is %s", n.name())
	card.kind.inject(c, n)
	c.awaitRecovery()
	found := c.watcher.takeViolations()
	c.totals.addFault(card.kind.name, time.Since(start), len(found))
	c.t.Logf("fault %d: %s on %s, %.1f s", card.number, card.kind.name, n.name(), time.Since(start).Seconds())
	return found
}

// await waits for something that has no promised time, and ends the test with the timeline if it never happens.
func (c *cluster) await(what string, check func() error) {
	c.t.Helper()
	// A Nomad server that is killed and started again can take minutes to find its leader.
	const patience = 3 * rig.Patience
	for deadline := time.Now().Add(patience); ; time.Sleep(2 * pollInterval) {
		err := check()
		if err == nil {
			c.timeline.add("%s", what)
			return
		} else if time.Now().After(deadline) {
			c.t.Fatalf("%s: not within %s: %v\n%s", what, patience, err, c.explain(c.watcher.takeViolations()))
		}
	}
}

// awaitRecovery waits until the last fault has left no trace, so that faults come one at a time.
func (c *cluster) awaitRecovery() {
	c.t.Helper()
	var checks []func() error
	count := 0
	for _, n := range c.nodes {
		checks = append(checks, n.gate.isReady, n.renewer.isReady, n.heartbeat.isReady, n.metric("healthprobe_consul_refused 0"))
		count += 2*len(n.services()) + 1 // two on each service, and one on the heartbeat's own
	}
	checks = append(checks, c.watcher.allAreWell, c.checksPass(count))
	c.await("all is well", rig.All(checks...))
	for _, n := range c.nodes {
		n.mayBeUnregistered.Store(false)
	}
}

// awaitConsulSync waits until each Consul agent copies changes to the catalog again. An agent that has
// failed to reach its server waits 15 s or more before it tries again, and until then DNS cannot change.
func (c *cluster) awaitConsulSync() {
	c.t.Helper()
	tag := rand.Text()
	for _, n := range c.nodes {
		c.await("the Consul agent of "+n.name()+" takes a service", func() error {
			_, err := n.consul().API().OK(http.MethodPut, "/v1/agent/service/register", fmt.Sprintf(`{"Name": "canary", "Tags": [%q]}`, tag+n.name()))
			return err
		})
	}
	for _, n := range c.nodes {
		c.await("the catalog has it from "+n.name(), c.consul.API().Answers("/v1/health/service/canary?passing", tag+n.name()))
	}
}

// checksPass returns a check that the agents' current services have count checks of healthcert's, which all pass.
// What an agent left behind at an old address does not count.
func (c *cluster) checksPass(count int) func() error {
	return func() error {
		passing := 0
		for _, name := range []string{"nomad", "nomad-client", "healthcert"} {
			instances, err := readCatalog(c.consul, name)
			if err != nil {
				return err
			}
			for _, i := range instances {
				if name != "healthcert" && !slices.ContainsFunc(servicesOf(c.nodes...), i.isAt) {
					continue
				}
				ours := slices.DeleteFunc(i.Checks, func(check catalogCheck) bool { return !check.isOurs() })
				if failing := slices.IndexFunc(ours, catalogCheck.fails); failing >= 0 {
					return fmt.Errorf("%s", ours[failing])
				} else if len(ours) == 0 {
					return fmt.Errorf("%s has no check of ours", i.address())
				}
				passing += len(ours)
			}
		}
		if passing < count {
			return fmt.Errorf("%d checks pass, want %d", passing, count)
		}
		return nil
	}
}

func (c *cluster) servers() []*node { return c.nodes[:3] }

func anyNode(c *cluster) *node { return c.nodes[c.random.IntN(len(c.nodes))] }

func anyServer(c *cluster) *node { return c.servers()[c.random.IntN(len(c.servers()))] }

func theLeader(c *cluster) (leader *node) {
	c.await("there is a leader", func() (err error) {
		for _, leader = range c.servers() {
			if err = leader.api().Answers("/v1/status/leader", rig.Loopback(leader.Nomad.RPC))(); err == nil {
				break
			}
		}
		return err
	})
	return leader
}
