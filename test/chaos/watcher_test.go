//go:build chaos

package chaos_test

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	pollInterval = 100 * time.Millisecond
	// The promised times.
	killedWithin = 3 * time.Second
	frozenWithin = 12 * time.Second
	// backWithin is how long an agent that has been unwell may take to return to DNS. The
	// product promises no time for that, so it gets the one for noticing a killed agent.
	backWithin = killedWithin
)

type promise string

const (
	doNoHarm     promise = "do no harm"
	catchTheDead promise = "catch the dead"
)

type violation struct {
	promise promise
	service service
	detail  string
}

func (v violation) String() string { return fmt.Sprintf("%q: %s %s", v.promise, v.service, v.detail) }

// A ruling is what one poll showed of one service.
type ruling string

const (
	present       ruling = "in DNS"
	unwell        ruling = "out, and the agent was unwell or in an election"
	justBack      ruling = "out, and the agent had been well for less than 3 s"
	othersCheck   ruling = "out, and a check of Nomad's or Consul's own was failing"
	notRegistered ruling = "out, and a restarted Nomad or Consul agent had not yet registered it"
	notRunYet     ruling = "out, and a restarted Consul agent had not yet run our TCP check"
	cameBack      ruling = "out, but back before the catalog was read"
	consulIsDown  ruling = "unknown, since Consul's server was down"
	noAnswer      ruling = "unknown, since a running Consul did not answer"
	harmed        ruling = "out in violation of the first promise"
)

// A watcher polls DNS and holds it against both promises.
type watcher struct {
	cluster *cluster
	// serverIsDown is set from before a fault of Consul's server until that has its catalog again.
	serverIsDown atomic.Bool

	mu sync.Mutex
	// inDNS has the addresses from the last poll that was answered, which began at polled.
	inDNS  []string
	polled time.Time
	// absences wait for the oracle to say whether the agent was well at the time.
	absences []absence
	// mustBeOut has the services of dead agents, with the time from which DNS may not have them.
	mustBeOut  map[service]time.Time
	violations []violation
}

// An absence is one poll that lacked a service.
type absence struct {
	service service
	at      time.Time
	// ruling holds if the agent turns out to have been well. cause is what the catalog showed.
	ruling ruling
	cause  string
}

func (c *cluster) startWatcher() *watcher {
	w := &watcher{cluster: c, mustBeOut: map[service]time.Time{}}
	for _, n := range c.nodes {
		c.startOracle(n, &n.health, "healthy", "")
		if n.isServer() {
			c.startOracle(n, &n.liveness, "alive", "?type=none")
		}
	}
	c.background.Go(func() { c.every(pollInterval, w.poll) })
	return w
}

// every calls step at each interval until the cluster stops.
func (c *cluster) every(interval time.Duration, step func()) {
	for tick := time.Tick(interval); c.ctx.Err() == nil; <-tick {
		step()
	}
}

func (w *watcher) poll() {
	c, start, wasDown := w.cluster, time.Now(), w.serverIsDown.Load()
	services := servicesOf(c.nodes...)
	var inDNS []string
	var catalog []instance
	var err error
	for _, name := range []string{"nomad", "nomad-client"} {
		var addresses []string
		var instances []instance
		if addresses, err = c.consul.Addresses(name); err != nil {
			break
		}
		inDNS = append(inDNS, addresses...)
		if slices.ContainsFunc(services, func(s service) bool { return s.node.serviceName() == name && !slices.Contains(addresses, s.address) }) {
			if instances, err = readCatalog(c.consul, name); err != nil {
				break
			}
			catalog = append(catalog, instances...)
		}
	}
	if wasDown || w.serverIsDown.Load() {
		c.totals.addRulings(consulIsDown, len(services))
		return
	} else if err != nil {
		c.timeline.add("Consul did not answer: %v", err)
		c.totals.addRulings(noAnswer, len(services))
		return
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range services {
		was, is := slices.Contains(w.inDNS, s.address), slices.Contains(inDNS, s.address)
		if is {
			if c.totals.addRulings(present, 1); !was {
				c.timeline.add("DNS: %s is in", s)
			}
			continue
		}
		a := absence{service: s, at: time.Now()}
		a.ruling, a.cause = blame(s, catalog, was)
		if w.absences = append(w.absences, a); was {
			c.timeline.add("DNS: %s is out: %s", s, a.cause)
		}
	}
	for s, deadline := range w.mustBeOut {
		if start.After(deadline) && slices.Contains(inDNS, s.address) {
			w.report(catchTheDead, s, "is in DNS after the promised time")
		}
	}
	w.inDNS, w.polled = inDNS, start
	w.absences = slices.DeleteFunc(w.absences, w.settle)
}

// blame says why a service is not in DNS. It is healthcert's doing unless the catalog shows another cause.
func blame(s service, catalog []instance, justLeft bool) (ruling, string) {
	var failing []catalogCheck
	registered := false
	for _, i := range catalog {
		if i.isAt(s) {
			registered = true
			failing = append(failing, slices.DeleteFunc(slices.Clone(i.Checks), func(c catalogCheck) bool { return !c.fails() })...)
		}
	}
	switch other := slices.IndexFunc(failing, func(c catalogCheck) bool { return !c.isOurs() }); {
	case other >= 0:
		return othersCheck, failing[other].String()
	case len(failing) > 0 && s.node.consulIsRestarting.Load() && !slices.ContainsFunc(failing, catalogCheck.hasRun):
		return notRunYet, failing[0].String()
	case len(failing) > 0:
		return harmed, failing[0].String()
	case !registered && s.node.mayBeUnregistered.Load():
		return notRegistered, "it is not registered"
	case !registered:
		return harmed, "it is not registered"
	case justLeft: // the others' checks run too seldom to fail and pass again so soon
		return harmed, "its checks passed again a moment later"
	}
	return cameBack, "its checks pass"
}

// settle rules on an absence, and reports false if the oracle cannot say yet.
func (w *watcher) settle(a absence) bool {
	goodFor, known := a.service.oracle().goodFor(a.at)
	switch {
	case !known:
		return false
	case goodFor <= 0:
		a.ruling = unwell
	case a.ruling == harmed && goodFor < backWithin:
		a.ruling = justBack
	case a.ruling == harmed:
		w.report(doNoHarm, a.service, fmt.Sprintf("is out of DNS though well for %.1f s: %s", goodFor.Seconds(), a.cause))
	}
	w.cluster.totals.addRulings(a.ruling, 1)
	return true
}

// report records a violation, once for each promise and service in a fault. The caller holds mu.
func (w *watcher) report(p promise, s service, detail string) {
	if !slices.ContainsFunc(w.violations, func(v violation) bool { return v.promise == p && v.service == s }) {
		w.violations = append(w.violations, violation{p, s, detail})
		w.cluster.timeline.add("VIOLATION of %s", w.violations[len(w.violations)-1])
	}
}

func (w *watcher) takeViolations() []violation {
	w.mu.Lock()
	defer w.mu.Unlock()
	found := w.violations
	w.violations = nil
	return found
}

// A death is a way for an agent to be unwell, with the time in which it must leave DNS.
type death struct {
	name  string
	limit time.Duration
}

// expectOut waits until the services have left DNS and stayed out for a second, or one is there too late.
func (w *watcher) expectOut(d death, since time.Time, services []service) {
	w.mu.Lock()
	for _, s := range services {
		w.mustBeOut[s] = since.Add(d.limit)
	}
	w.mu.Unlock()
	var left time.Time
	for done := false; !done; time.Sleep(pollInterval / 5) {
		w.mu.Lock()
		remains := slices.IndexFunc(services, func(s service) bool { return slices.Contains(w.inDNS, s.address) })
		if remains >= 0 {
			left = time.Time{}
		} else if left.IsZero() {
			left = w.polled
		}
		switch {
		case remains < 0 && w.polled.Sub(left) >= time.Second:
			w.cluster.totals.addTimeToLeave(d.name, max(left.Sub(since), 0))
			if done = true; left.Sub(since) > d.limit {
				w.report(catchTheDead, services[0], fmt.Sprintf("was first seen out of DNS after %.1f s", left.Sub(since).Seconds()))
			}
		case time.Since(since) > d.limit+2*time.Second:
			w.report(catchTheDead, services[max(remains, 0)], "was not seen to leave DNS")
			done = true
		}
		if done {
			clear(w.mustBeOut)
		}
		w.mu.Unlock()
	}
}

// allAreWell checks that every service is in DNS, and has been well for so long that the first promise covers it.
func (w *watcher) allAreWell() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range servicesOf(w.cluster.nodes...) {
		if goodFor, _ := s.oracle().goodFor(w.polled); goodFor < backWithin {
			return fmt.Errorf("%s has not been well for %s", s, backWithin)
		} else if !slices.Contains(w.inDNS, s.address) || time.Since(w.polled) > 2*pollInterval {
			return fmt.Errorf("%s is not in DNS", s)
		}
	}
	if len(w.absences) > 0 {
		return fmt.Errorf("%s was out of DNS a moment ago", w.absences[0].service)
	}
	return nil
}
