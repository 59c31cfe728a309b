//go:build chaos

package chaos_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

const (
	// healthyWithin is how long Nomad may take to be healthy again, once a fault has been fixed. That allows
	// for a start, three rounds of an election, and one health request, which Nomad holds for 5 s.
	healthyWithin = 15 * time.Second
	// patience is for every other step that has no promised time. The slowest are
	// the 30 s for which Consul remembers a token, or waits before it syncs again.
	patience = 60 * time.Second
)

// A cluster is a LAN with a Consul server and some nodes, each in a network namespace of its own.
type cluster struct {
	t            testing.TB
	lan          *rig.LAN
	consul       *rig.Consul
	consulAgents []*rig.Consul
	nodes        []*node
	// defect is nil, except in the controls.
	defect   defect
	watcher  *watcher
	timeline *timeline
	totals   *tally
	// random makes the choices of the current fault.
	random *rand.Rand
	// waitedBefore is how long each thread had waited for a core when the current fault began.
	waitedBefore coreWaits
	// addressesLeased counts the new addresses that nodes have been given.
	addressesLeased int

	// ctx ends the goroutines in background, which supervise and watch.
	ctx        context.Context
	cancel     context.CancelFunc
	background sync.WaitGroup
}

// quiet keeps a failed test from showing the output of each of the hundreds of processes that it has started.
type quiet struct{ testing.TB }

func (quiet) Failed() bool { return false }

func newCluster(t *testing.T, totals *tally) *cluster {
	rig.NeedRoot(t)
	rig.Binary(t, "healthcert") // so that the build does not starve a running cluster
	c := &cluster{t: quiet{t}, timeline: new(timeline), totals: totals}
	c.ctx, c.cancel = context.WithCancel(t.Context())
	return c
}

// start starts Consul and Nomad, and then sets healthcert up on each node while DNS is watched.
func (c *cluster) start(plans []plan) {
	c.lan = rig.NewLAN(c.t)
	c.consul = rig.StartConsul(c.t, rig.ConsulOptions{
		ACL: true, OnlyPassing: true, NoScripts: true, Host: c.lan.Join(c.t),
	})
	options := rig.NomadOptions{CA: rig.NomadCA(c.t)}
	for _, p := range plans {
		if p.role == server {
			options.Expect++
		}
	}
	for _, p := range plans {
		c.addNode(p, options)
	}
	c.watcher = c.startWatcher()
	c.await("Nomad is in DNS", c.watcher.areWell(c.nodes...))
	for _, n := range c.nodes {
		if n.isServer() && options.Expect > 1 {
			c.joinOnRestart(n)
		}
		n.unpack(rig.Binary)
		c.writeNewToken(n)
		c.firstUp(n)
	}
	c.awaitRecovery()
	if found := c.watcher.takeViolations(); len(found) > 0 {
		c.t.Errorf("setting up broke a promise:\n%s", c.explain(found))
	}
}

// stop must run before the test's cleanups, which kill the processes.
func (c *cluster) stop() {
	c.cancel()
	c.background.Wait()
}

// every calls step at each interval until the cluster stops.
func (c *cluster) every(interval time.Duration, step func()) {
	for tick := time.Tick(interval); c.ctx.Err() == nil; <-tick {
		step()
	}
}

// serve answers HTTP until the cluster stops.
func (c *cluster) serve(listener net.Listener, handler http.Handler) {
	s := &http.Server{Handler: handler}
	context.AfterFunc(c.ctx, func() { _ = s.Close() })
	c.background.Go(func() { _ = s.Serve(listener) }) // it ends with an error even when closed
}

// play injects one fault, fixes it, waits until all is well again, and returns the violations.
func (c *cluster) play(card card) []violation {
	start := time.Now()
	c.random, c.waitedBefore = rand.New(rand.NewPCG(card.seed, 0)), c.readCoreWaits()
	c.timeline.begin(fmt.Sprintf("fault %d: %s", card.number, card.kind.name))
	n := card.kind.choose(c)
	c.timeline.add("the node is %s, which has %s", n.name, n.layout)
	card.kind.inject(c, n)
	c.awaitRecovery()
	found := c.watcher.takeViolations()
	c.totals.addFault(card.kind.name, time.Since(start), len(found))
	c.t.Logf("fault %d: %s on %s, %.1f s", card.number, card.kind.name, n.name, time.Since(start).Seconds())
	return found
}

// retry runs the check until it passes or the time is up, and returns its last error.
func retry(limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; time.Sleep(pollInterval) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

// must notes a step in the timeline, or ends the test with the timeline if the step failed.
func (c *cluster) must(what string, err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatalf("expected that %s: %v\n%s", what, err, c.explain(c.watcher.takeViolations()))
	}
	c.timeline.add("%s", what)
}

// await waits for something that has no promised time.
func (c *cluster) await(what string, check func() error) {
	c.t.Helper()
	c.awaitWithin(patience, what, check)
}

func (c *cluster) awaitWithin(limit time.Duration, what string, check func() error) {
	c.t.Helper()
	err := retry(limit, check)
	if err != nil {
		err = fmt.Errorf("not within %s: %w", limit, err)
	}
	c.must(what, err)
}

// awaitHealthy puts a limit on the excuse that an agent is unwell.
func (c *cluster) awaitHealthy(limit time.Duration) {
	c.t.Helper()
	c.awaitWithin(limit, "every agent is healthy", func() error {
		for _, n := range c.nodes {
			if err := n.health.wellFor(0)(); err != nil {
				return fmt.Errorf("%s is unwell", n.name)
			}
		}
		return nil
	})
}

// awaitRecovery waits until the last fault has left no trace, so that faults come one at a time.
func (c *cluster) awaitRecovery() {
	c.t.Helper()
	c.awaitHealthy(healthyWithin)
	checks := []func() error{c.watcher.areWell(c.nodes...)}
	for _, n := range c.nodes {
		checks = append(checks, c.isWatched(n))
	}
	c.await("all is well", rig.All(checks...))
	for _, n := range c.nodes {
		n.granted.clear()
	}
}

// isWatched returns a check that our programs run on the node, and that Consul has their checks.
func (c *cluster) isWatched(n *node) func() error {
	return rig.All(n.gate.isReady, n.renewer.isReady, n.heartbeat.isReady,
		n.metric("healthprobe_consul_refused 0"), n.metric("healthprobe_cannot_tell 0"), c.isAttached(n))
}
