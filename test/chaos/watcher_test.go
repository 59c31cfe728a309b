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
	// backWithin is how long an agent that has been unwell may take to return to DNS.
	backWithin = 3 * time.Second
)

type promise string

const (
	doNoHarm     promise = "do no harm"
	catchTheDead promise = "catch the dead"
)

type violation struct {
	promise promise
	// subject is a service, or DNS as a whole. In that case node is nil.
	subject string
	node    *node
	detail  string
}

func (v violation) String() string { return fmt.Sprintf("%q: %s %s", v.promise, v.subject, v.detail) }

// A watcher polls DNS and holds it against both promises.
type watcher struct {
	cluster *cluster
	// serverIsDown is set from before a fault of Consul's server until that has its catalog again.
	serverIsDown atomic.Bool

	mu sync.Mutex
	// inDNS has the addresses from the last poll that was answered, which began at polled.
	inDNS  []string
	polled time.Time
	// blind times the polls that showed nothing, and spells time the absences of each service.
	blind  spell
	spells map[service]*spell
	// absences wait for the oracle to say whether the agent was well at the time.
	absences []absence
	// mustBeOut has the services of dead agents, with the time from which DNS may not have them.
	mustBeOut  map[service]time.Time
	violations []violation
}

// An absence is one poll that lacked a service.
type absence struct {
	service  service
	at       time.Time
	justLeft bool
	// ruling holds if the agent turns out to have been well. cause is what the catalog showed.
	ruling ruling
	cause  string
}

func (c *cluster) startWatcher() *watcher {
	w := &watcher{cluster: c, mustBeOut: map[service]time.Time{}, spells: map[service]*spell{}}
	for _, n := range c.nodes {
		c.startOracle(n, &n.health, "healthy", "")
		if n.isServer() {
			c.startOracle(n, &n.liveness, "alive", "?type=none")
		}
	}
	c.background.Go(func() { c.every(pollInterval, w.poll) })
	return w
}

// lookUp returns the addresses in DNS, and the catalog's entries for each name that lacks one of the services.
func (c *cluster) lookUp(services []service) (inDNS []string, catalog []instance, err error) {
	for _, name := range []string{"nomad", "nomad-client"} {
		addresses, err := c.consul.Addresses(name)
		if err != nil {
			return nil, nil, err
		}
		inDNS = append(inDNS, addresses...)
		isMissing := func(s service) bool { return s.node.serviceName() == name && !slices.Contains(inDNS, s.address) }
		if slices.ContainsFunc(services, isMissing) {
			instances, err := readCatalog(c.consul, name)
			if err != nil {
				return nil, nil, err
			}
			catalog = append(catalog, instances...)
		}
	}
	return inDNS, catalog, nil
}

func (w *watcher) poll() {
	c, start, wasDown := w.cluster, time.Now(), w.serverIsDown.Load()
	services := servicesOf(c.nodes...)
	inDNS, catalog, err := c.lookUp(services)

	w.mu.Lock()
	defer w.mu.Unlock()
	if wasDown || w.serverIsDown.Load() {
		w.sawNothing(consulIsDown, len(services))
		return
	}
	if err != nil {
		c.timeline.add("Consul did not answer: %v", err)
		w.sawNothing(noAnswer, len(services))
		return
	}
	w.blind = spell{}
	for _, s := range services {
		w.saw(s, slices.Contains(inDNS, s.address), catalog)
	}
	for s, deadline := range w.mustBeOut {
		if start.After(deadline) && slices.Contains(inDNS, s.address) {
			w.report(catchTheDead, s, "is in DNS after the promised time")
		}
	}
	w.inDNS, w.polled = inDNS, start
	w.absences = slices.DeleteFunc(w.absences, w.settle)
}

// sawNothing records a poll without an answer. The caller holds mu, as for saw, settle, report and add.
func (w *watcher) sawNothing(r ruling, services int) {
	lasted, isTooLong := w.blind.extend(r, time.Now())
	w.cluster.totals.addRulings(r, services)
	w.cluster.totals.addExcuse(r, lasted)
	if isTooLong {
		w.add(violation{doNoHarm, "DNS", nil, fmt.Sprintf("has for %.1f s been %s", lasted.Seconds(), r)})
	}
}

// saw records what a poll showed of one service.
func (w *watcher) saw(s service, isIn bool, catalog []instance) {
	c, wasIn := w.cluster, slices.Contains(w.inDNS, s.address)
	if isIn {
		c.totals.addRulings(present, 1)
		if !wasIn {
			c.timeline.add("DNS: %s is in", s)
		}
		return
	}
	a := absence{service: s, at: time.Now(), justLeft: wasIn}
	a.ruling, a.cause = blame(s, catalog, wasIn)
	w.absences = append(w.absences, a)
	if wasIn {
		c.timeline.add("DNS: %s is out: %s", s, a.cause)
	}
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
		detail := fmt.Sprintf("is out of DNS though well for %.1f s: %s", goodFor.Seconds(), a.cause)
		w.report(doNoHarm, a.service, detail)
	}
	if a.justLeft || w.spells[a.service] == nil {
		w.spells[a.service] = new(spell)
	}
	lasted, isTooLong := w.spells[a.service].extend(a.ruling, a.at)
	if isTooLong {
		w.report(doNoHarm, a.service, fmt.Sprintf("has for %.1f s been %s: %s", lasted.Seconds(), a.ruling, a.cause))
	}
	w.cluster.totals.addRulings(a.ruling, 1)
	w.cluster.totals.addExcuse(a.ruling, lasted)
	return true
}

func (w *watcher) report(p promise, s service, detail string) {
	w.add(violation{p, s.String(), s.node, detail})
}

// add records a violation, once for each promise and subject in a fault.
func (w *watcher) add(v violation) {
	isSame := func(earlier violation) bool { return earlier.promise == v.promise && earlier.subject == v.subject }
	if !slices.ContainsFunc(w.violations, isSame) {
		w.violations = append(w.violations, v)
		w.cluster.timeline.add("VIOLATION of %s", v)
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
		switch took := max(left.Sub(since), 0); {
		case remains < 0 && w.polled.Sub(left) >= time.Second:
			w.cluster.totals.addTimeToLeave(d.name, took)
			if took > d.limit {
				w.report(catchTheDead, services[0], fmt.Sprintf("left DNS only after %.1f s", took.Seconds()))
			}
			done = true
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

// keepOut makes it a violation for DNS to have one of the services, until release is called.
func (w *watcher) keepOut(services []service) (release func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range services {
		w.mustBeOut[s] = time.Now()
	}
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		clear(w.mustBeOut)
	}
}

// isOut returns a check that DNS lacks the service.
func (w *watcher) isOut(s service) func() error {
	return func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if slices.Contains(w.inDNS, s.address) {
			return fmt.Errorf("%s is in DNS", s)
		}
		return nil
	}
}

// areWell returns a check that the nodes' services are in DNS, and have been
// well for so long that the first promise covers them.
func (w *watcher) areWell(nodes ...*node) func() error {
	return func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, s := range servicesOf(nodes...) {
			goodFor, _ := s.oracle().goodFor(w.polled)
			switch {
			case goodFor < backWithin:
				return fmt.Errorf("%s has not been well for %s", s, backWithin)
			case !slices.Contains(w.inDNS, s.address) || time.Since(w.polled) > 2*pollInterval:
				return fmt.Errorf("%s is not in DNS", s)
			case slices.ContainsFunc(w.absences, func(a absence) bool { return a.service == s }):
				return fmt.Errorf("%s was out of DNS a moment ago", s)
			}
		}
		return nil
	}
}
