package heartbeat

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/probe"
)

const (
	// forever is the TTL of a verdict, which is the check on a Nomad service whose status the heartbeat sets.
	// It never runs out, so that a heartbeat that stops takes no agent out of DNS.
	forever = 10 * 365 * 24 * time.Hour
	// dropAfter is how long a check may be critical before Consul drops its service. A live Nomad then registers
	// the service again, which clears a verdict that is stuck. A minute is the least that Consul allows.
	dropAfter = time.Minute
	// postponeDropEvery is how often a critical verdict is registered again, while its service must not be dropped.
	postponeDropEvery = dropAfter / 3
	// formerNameWait is how long the service under a former node name has to turn critical. If it does not,
	// a heartbeat is still updating it, so the name is that of another agent on the same Consul.
	formerNameWait = time.Minute
	// dialTimeout is how long Consul waits for a TCP check's connection.
	dialTimeout = 5 * time.Second
	// dialInterval is how often Consul runs a TCP check.
	dialInterval = time.Second
	// dialLag is how long a TCP check may go on failing after the agent has come back.
	dialLag = dialInterval * 3 / 2
)

// An observation is all that one beat knows.
type observation struct {
	now   time.Time
	node  string
	modes []nomad.Mode
	// grace is how long each mode of the agent may fail before it leaves DNS.
	grace map[nomad.Mode]time.Duration
	agent Agent
	local consul.Registry
	// seenAs is this host's address as a Consul on another host sees it, and "" for a Consul on this host.
	seenAs string
	// life is whether the agent's process answers at all, and when that was last asked.
	life   life
	health map[nomad.Mode]probe.Result
	// sent is what this run has written under the current token, by check ID.
	sent map[string]sentCheck
	// previous is what the last decision wanted remembered.
	previous memory
}

// A sentCheck is the last registration and the last output that went to Consul for one check.
type sentCheck struct {
	notes, output string
	registered    time.Time
}

// memory is what one decision passes on to the next.
type memory struct {
	// own holds the IDs of all services that have been the agent's in this run.
	own map[string]bool
	// formerNames holds when the agent's verdicts last had another node name, as before a renaming.
	formerNames map[string]time.Time
	// failingSince holds, by check ID, when a failure began that the heartbeat is still waiting out.
	failingSince map[string]time.Time
}

// A decision is what to write to Consul, and what to report.
type decision struct {
	own    []agentService
	writes []write
	// problems say what keeps the heartbeat from watching the agent. pending says what is still on its way.
	problems, pending []string
	// next goes into the next observation.
	next memory
}

// A decider builds one decision.
type decider struct {
	observation
	decision
	// trials holds the IDs of the trial checks that are still needed.
	trials map[string]bool
}

// decide holds the rules of the checker "consul". It is a pure function.
func decide(o observation) decision {
	d := &decider{observation: o, trials: map[string]bool{}}
	d.next = memory{
		own:          map[string]bool{},
		formerNames:  map[string]time.Time{},
		failingSince: map[string]time.Time{},
	}
	maps.Copy(d.next.own, o.previous.own)
	maps.Copy(d.next.formerNames, o.previous.formerNames)

	all := agentServices(o.local.Services, o.modes)
	d.own = o.agent.ownServices(all, o.wasOwn)
	d.reportMissingServices()
	for _, s := range d.own {
		d.next.own[s.ID] = true
		d.maintainVerdict(s)
	}
	for _, s := range all {
		if slices.ContainsFunc(d.own, func(own agentService) bool { return own.ID == s.ID }) {
			d.maintainTCPCheck(s)
		} else {
			d.release(s)
		}
	}
	d.tidyUp()
	return d.decision
}

// wasOwn reports whether a service has, or has had, this node's checks.
// A TTLCheck is from the retired checker consul-ttl, and names no owner.
func (o observation) wasOwn(s agentService) bool {
	_, hasTTL := o.local.Checks[consul.TTLCheck.ID(s.ID)]
	return hasTTL || o.previous.own[s.ID] || consul.Owns(o.node, o.local.Checks[consul.VerdictCheck.ID(s.ID)])
}

// reportMissingServices names what the agent has not registered where the flags expect it.
func (d *decider) reportMissingServices() {
	const advice = " at this agent's address" + RunVerify
	if len(d.own) == 0 {
		d.addProblem("Consul shows none of Nomad's own services" + advice)
		return
	}
	for _, listener := range []nomad.Listener{nomad.HTTP, nomad.RPC, nomad.Serf} {
		isExpected := d.agent.Local.Of(listener).Port != 0
		if isExpected && !slices.ContainsFunc(d.own, func(s agentService) bool { return s.listener == listener }) {
			d.addProblem("Consul shows no %s service"+advice, listener)
		}
	}
}

// maintainVerdict sets a service's verdict.
// Many consumers drop a service that only warns, so "cannot tell" passes.
func (d *decider) maintainVerdict(s agentService) {
	id := consul.VerdictCheck.ID(s.ID)
	current := d.local.Checks[id]
	if owner := consul.OwnerOf(current); owner != "" && owner != d.node {
		d.next.formerNames[owner] = d.now
	}
	verdict, known := d.verdictOn(s, d.own)
	if !known {
		d.pending = append(d.pending, "waiting for the agent's answer")
		return
	}
	if verdict.Outcome == probe.Unknown {
		d.addProblem("%s", verdict.Cause)
	}
	status := verdict.Outcome.Or(probe.Healthy).State() // Or replaces only "cannot tell"
	if status == consul.Critical && current.Status == consul.Passing {
		since := d.noteFailure(id)
		if d.now.Sub(since) < d.grace[s.mode] {
			status = consul.Passing
		}
	}

	// Registering again restarts the clock of dropAfter. Consul may drop the service of an agent that has exited.
	// But a frozen or leaderless agent's service must stay, since it would come back late, or with no check.
	mustPostponeDrop := status == consul.Critical && current.Status == status && d.life.state() != probe.AgentExited
	isPostponementDue := mustPostponeDrop && d.now.Sub(d.sent[id].registered) > postponeDropEvery
	mustRegister := !d.isRegistered(id) || isPostponementDue
	if mustRegister {
		check := d.define(id, s, checkName(s), status)
		check.TTL = forever.String()
		d.writes = append(d.writes, registration{check})
	}
	if mustRegister || isOutdated(current, d.sent[id].output, status, verdict.String()) {
		d.writes = append(d.writes, update{id, status, verdict.String()})
	}
	// The check that the retired checker consul-ttl has left would soon expire.
	if _, isLeft := d.local.Checks[consul.TTLCheck.ID(s.ID)]; isLeft {
		d.writes = append(d.writes, removal{consul.TTLCheck.ID(s.ID)})
	}
}

// isOutdated reports whether a TTL check needs an update. With discard_check_output, Consul shows no output.
func isOutdated(current consul.Check, sentOutput, status, output string) bool {
	showsOtherOutput := current.Output != "" && current.Output != output
	return current.Status != status || sentOutput != output || showsOtherOutput
}

// maintainTCPCheck keeps a TCP check on the service, but only for an address where Consul has reached the agent.
func (d *decider) maintainTCPCheck(s agentService) {
	id, addresses := consul.TCPCheck.ID(s.ID), d.agent.dialAddresses(s, d.seenAs)
	current, exists := d.local.Checks[id]
	isRunning := d.life.state() == probe.AgentRuns
	if current.Status == consul.Critical && isRunning {
		since := d.noteFailure(id)
		ranDuringFailure := d.life.asked.After(since)
		if ranDuringFailure && d.now.Sub(since) > dialLag {
			d.writes = append(d.writes, removal{id})
			d.addProblem("Consul cannot connect to the running agent, so %s has no TCP check", s)
			return
		}
	}
	if slices.Contains(addresses, consul.DialledBy(current)) {
		d.registerTCPCheck(s, consul.DialledBy(current), current.Status)
		return
	}
	proven, allFailed := "", false
	if isRunning { // or else every trial would fail
		proven, allFailed = d.tryOut(s, addresses)
	}
	switch {
	case proven != "":
		d.registerTCPCheck(s, proven, consul.Passing)
	case allFailed:
		d.addProblem("Consul cannot connect to %s, so %s has no TCP check", strings.Join(addresses, " or "), s)
	case !exists:
		d.pending = append(d.pending, s.String()+" has no TCP check yet")
	}
}

// tryOut makes Consul dial the addresses in checks on the heartbeat's own service, where a failure does
// no harm. It returns the best address once that has passed, or reports that every one has failed.
func (d *decider) tryOut(s agentService, addresses []string) (proven string, allFailed bool) {
	if _, exists := d.local.Services[consul.HeartbeatID(d.node)]; !exists {
		return "", false
	}
	// The addresses come best first. One is proven only once each address before it has failed.
	allFailed = true
	for _, address := range addresses {
		status := d.local.Checks[consul.TrialID(s.ID, address)].Status
		if allFailed && status == consul.Passing {
			return address, false
		}
		allFailed = allFailed && status == consul.Critical
	}
	for _, address := range addresses {
		id := consul.TrialID(s.ID, address)
		d.trials[id] = true
		if _, exists := d.local.Checks[id]; !exists {
			check := consul.CheckDefinition{ID: id, ServiceID: consul.HeartbeatID(d.node), Name: "Trial of " + address}
			check.Status = consul.Warning // until Consul has run the check
			check.Notes = consul.CheckNotes(d.node, d.now, address)
			check.TCP, check.Interval, check.Timeout = address, dialInterval.String(), dialInterval.String()
			d.writes = append(d.writes, registration{check})
		}
	}
	return "", allFailed
}

// registerTCPCheck registers the service's TCP check, unless this run has already done so for that address.
func (d *decider) registerTCPCheck(s agentService, address, status string) {
	id := consul.TCPCheck.ID(s.ID)
	if d.isRegistered(id) && consul.DialledBy(d.local.Checks[id]) == address {
		return
	}
	check := d.define(id, s, fmt.Sprintf("Nomad %s %s port", s.mode, s.listener), status)
	check.Notes = consul.CheckNotes(d.node, d.now, address)
	check.TCP, check.Interval, check.Timeout = address, dialInterval.String(), dialTimeout.String()
	if grace := d.grace[s.mode]; grace > 0 {
		check.FailuresBeforeCritical = 1 + int(grace/dialInterval)
	}
	d.writes = append(d.writes, registration{check})
}

// release takes our verdict off a service that is not this agent's. The TCP check
// stays, since the service may be a leftover: what a killed agent has left behind.
func (d *decider) release(s agentService) {
	verdict := d.local.Checks[consul.VerdictCheck.ID(s.ID)]
	tcp, hasTCP := d.local.Checks[consul.TCPCheck.ID(s.ID)]
	hasOurTCPCheck := consul.Owns(d.node, tcp) && consul.DialledBy(tcp) != ""
	wasOurs := hasOurTCPCheck || (!hasTCP && d.previous.own[s.ID])
	// The agent has registered another service in this one's place. Our TCP check may dial the agent's loopback
	// address, and would then keep passing. So point it at this service's own address, to see whether that is dead.
	if wasOurs && slices.ContainsFunc(d.own, s.sameKind) {
		d.registerTCPCheck(s, s.address().String(), cmp.Or(tcp.Status, verdict.Status, consul.Passing))
	}
	// If only the verdict keeps the service out of DNS, the verdict must stay.
	isOnlyFailingCheck := verdict.Status == consul.Critical && !hasTCP
	if consul.Owns(d.node, verdict) && !isOnlyFailingCheck {
		d.writes = append(d.writes, removal{verdict.CheckID})
	}
}

// tidyUp removes the trials that are over, and the service that this node's heartbeat kept under an earlier name.
func (d *decider) tidyUp() {
	for _, id := range slices.Sorted(maps.Keys(d.local.Checks)) {
		if consul.IsTrialOf(d.node, d.local.Checks[id]) && !d.trials[id] {
			d.writes = append(d.writes, removal{id})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(d.next.formerNames)) {
		isAnotherAgent := d.now.Sub(d.next.formerNames[name]) > formerNameWait
		check, exists := d.local.Checks[consul.HeartbeatID(name)]
		if !exists || isAnotherAgent {
			delete(d.next.formerNames, name)
		} else if check.Status == consul.Critical { // no heartbeat runs under that name any more
			d.writes = append(d.writes, serviceRemoval{consul.HeartbeatID(name)})
		}
	}
}

// isRegistered reports whether Consul has this run's registration of a check. It goes by what Consul shows,
// because Consul also takes a registration that it answers with an error, as when its disk is full.
func (d *decider) isRegistered(id string) bool {
	sent, isSent := d.sent[id]
	return isSent && d.local.Checks[id].Notes == sent.notes
}

// noteFailure remembers that a check's failure goes on, and returns when it began.
func (d *decider) noteFailure(id string) time.Time {
	d.next.failingSince[id] = cmp.Or(d.previous.failingSince[id], d.now)
	return d.next.failingSince[id]
}

// define returns what a verdict and a TCP check have in common.
func (d *decider) define(id string, s agentService, name, status string) consul.CheckDefinition {
	check := consul.CheckDefinition{ID: id, ServiceID: s.ID, Name: name, Notes: consul.CheckNotes(d.node, d.now, "")}
	check.Status = status
	// Nomad registers a dropped service again. Nothing would do so for one that a retired checker defined in a file.
	if strings.HasPrefix(s.ID, consul.NomadPrefix) {
		check.DeregisterCriticalServiceAfter = dropAfter.String()
	}
	return check
}

// addProblem records something that keeps the heartbeat from watching the agent.
func (d *decider) addProblem(format string, args ...any) {
	d.problems = append(d.problems, fmt.Sprintf(format, args...))
}

// checkName returns the name of a service's verdict.
func checkName(s agentService) string {
	if s.listener == nomad.HTTP {
		return "Nomad " + string(s.mode) + " health"
	}
	return "Nomad " + string(s.mode) + " liveness"
}
