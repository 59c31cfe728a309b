//go:build bench

package checkers_test

import (
	"flag"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/test/rig"
)

var samples = flag.Int("samples", 15, "how many times BenchmarkAgentLeavesDNS measures each case")

// A watcher is what tells Consul that an agent has failed.
type watcher struct {
	name string
	// start starts a Nomad server that is watched in this way.
	start func(testing.TB, *rig.Consul) *rig.Nomad
	// checks are parts of the names or IDs of the watcher's checks in Consul.
	checks   []string
	interval time.Duration
	// agents is how many agents share the samples of one case, so that a slow watcher does not prolong the run.
	agents int
}

func startWithHealthcert(t testing.TB, consul *rig.Consul) *rig.Nomad {
	nomad := rig.StartNomad(t, rig.NomadOptions{Consul: consul})
	newCheckedNode(t, nomad, "", "--checker", "consul").startDaemon(t, "heartbeat")
	return nomad
}

// startStock turns verify_https_client off, so that Nomad registers an HTTP check of its own.
func startStock(t testing.TB, consul *rig.Consul) *rig.Nomad {
	return rig.StartNomad(t, rig.NomadOptions{Consul: consul, Open: true})
}

// A fault is a signal that stops an agent, and the way to bring the agent back.
type fault struct {
	name   string
	signal syscall.Signal
	undo   func(testing.TB, *rig.Nomad)
}

func restart(t testing.TB, nomad *rig.Nomad) {
	nomad.Wait(t)
	nomad.Start(t)
}

func thaw(t testing.TB, nomad *rig.Nomad) { nomad.Signal(t, syscall.SIGCONT) }

// A dnsCase is one fault under one watcher.
type dnsCase struct {
	watcher watcher
	fault   fault
	agents  []*rig.Nomad
	// times are from the fault to an empty answer for http.nomad.
	times []time.Duration
}

func newDNSCase(b *testing.B, w watcher, f fault) *dnsCase {
	c := &dnsCase{watcher: w, fault: f, times: make([]time.Duration, *samples)}
	for range min(w.agents, *samples) {
		c.agents = append(c.agents, w.start(b, rig.StartConsul(b, rig.ConsulOptions{NoScripts: true})))
	}
	return c
}

// measure takes one agent's share of the samples. The watcher's interval is cut into as many equal parts as there are
// samples, and each fault comes at a random point in another part. That steadies the median of so few samples.
func (c *dnsCase) measure(b *testing.B, agent int) {
	// A first fault, which does not count, lines the agent's return to DNS up with a run of the check.
	c.sample(b, c.agents[agent], 0)
	part := c.watcher.interval / time.Duration(len(c.times))
	for i := agent; i < len(c.times); i += len(c.agents) {
		c.times[i] = c.sample(b, c.agents[agent], time.Duration(i)*part+rand.N(part))
	}
}

// sample causes the fault once the agent has been in DNS for the delay, and returns how soon the agent leaves.
func (c *dnsCase) sample(b *testing.B, nomad *rig.Nomad, delay time.Duration) time.Duration {
	watched := rig.All(
		nomad.Consul.API().Answers("/v1/health/service/nomad?tag=http&passing", c.watcher.checks...),
		nomad.Consul.Resolves("http.nomad", nomad.HTTP))
	nomad.AwaitHealthy(b)
	rig.Eventually(b, "the agent is in DNS, with the checks of "+c.watcher.name, func() error {
		if err := watched(); err != nil {
			return err
		}
		time.Sleep(delay)
		return watched() // a restarted Nomad may have replaced the checks meanwhile
	})

	start := time.Now()
	nomad.Signal(b, c.fault.signal)
	for isGone := nomad.Consul.Resolves("http.nomad"); isGone() != nil; time.Sleep(20 * time.Millisecond) {
		if time.Since(start) > rig.Patience {
			b.Errorf("with %s, a %s agent stays in DNS", c.watcher.name, c.fault.name)
			break
		}
	}
	took := time.Since(start)
	c.fault.undo(b, nomad)
	return took
}

func (c *dnsCase) median() time.Duration {
	return slices.Sorted(slices.Values(c.times))[len(c.times)/2]
}

func (c *dnsCase) worst() time.Duration { return slices.Max(c.times) }

// BenchmarkAgentLeavesDNS measures how soon a killed and a frozen agent leave Consul's DNS, with the checker
// consul as bootstrap sets it up, and with stock Nomad. The four cases run side by side, since they mostly wait.
func BenchmarkAgentLeavesDNS(b *testing.B) {
	const worstIfKilled, medianIfFrozen = 1500 * time.Millisecond, 7500 * time.Millisecond
	healthcert := watcher{
		name: "healthcert", start: startWithHealthcert, checks: []string{"healthcert-tcp-", "healthcert-verdict-"},
		interval: heartbeat.DefaultInterval, agents: 1,
	}
	stock := watcher{
		name: "stock", start: startStock, checks: []string{"Nomad Server HTTP Check"},
		interval: 10 * time.Second, agents: 3,
	}
	killed, frozen := fault{"killed", syscall.SIGKILL, restart}, fault{"frozen", syscall.SIGSTOP, thaw}
	oursKilled, oursFrozen := newDNSCase(b, healthcert, killed), newDNSCase(b, healthcert, frozen)
	cases := []*dnsCase{oursKilled, oursFrozen, newDNSCase(b, stock, killed), newDNSCase(b, stock, frozen)}

	var measuring sync.WaitGroup
	for _, c := range cases {
		for agent := range c.agents {
			measuring.Go(func() { c.measure(b, agent) })
		}
	}
	measuring.Wait()
	if b.Failed() {
		return // some samples are missing
	}

	b.ReportMetric(0, "ns/op")
	for _, c := range cases {
		name := c.fault.name + "-" + c.watcher.name
		b.ReportMetric(c.median().Seconds(), name+"-median-s")
		b.ReportMetric(c.worst().Seconds(), name+"-worst-s")
		// A benchmark that fails prints its log, but no metrics.
		b.Logf("%s: median %.2f s, worst %.2f s", name, c.median().Seconds(), c.worst().Seconds())
	}
	if oursKilled.worst() > worstIfKilled {
		b.Errorf("a killed agent took %s at worst, and the target is %s", oursKilled.worst(), worstIfKilled)
	}
	if oursFrozen.median() > medianIfFrozen {
		b.Errorf("a frozen agent took a median of %s, and the target is %s", oursFrozen.median(), medianIfFrozen)
	}
}
