package fleet

import (
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/heartbeat"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/validity"
)

// This file finds what is wrong now. A node's checks decide that, and its report only says why.

// registrations are one node's entries in the catalog.
type registrations struct {
	// services are those of the node's Nomad agents. Several agents can share a Consul agent.
	services   []consul.Instance
	heartbeats []reporter
}

// A reporter is a heartbeat's own service, with the report in its Meta.
type reporter struct {
	consul.Instance
	heartbeat.Report
}

// name returns the node's name in its identity, which need not be Consul's.
func (h reporter) name() string { return strings.TrimPrefix(h.Service.ID, consul.HeartbeatID("")) }

// identityEnd also knows the end that an older heartbeat reports, with no beginning.
func (h reporter) identityEnd() End {
	until, _ := time.Parse(time.RFC3339, h.Service.Meta[consul.MetaExpires]) // zero on an error
	return End{validity.Period{Until: until}}
}

func (h reporter) status() string { return statusOf(h.Instance, h.Service.ID) }

// isRunning is false once the heartbeat's own check has run out. Its report is then out of date.
func (h reporter) isRunning() bool {
	return h.status() == consul.Passing || h.status() == consul.Warning
}

// consulIsDown reports whether the node's Consul agent is down. The catalog then keeps all as that agent left it.
func (r registrations) consulIsDown() bool {
	var anyInstance consul.Instance // each instance also lists its node's checks
	if len(r.heartbeats) > 0 {
		anyInstance = r.heartbeats[0].Instance
	} else {
		anyInstance = r.services[0]
	}
	return statusOf(anyInstance, consul.AgentCheckID) == consul.Critical
}

// checkFindings returns what the node's checks show.
func (r registrations) checkFindings(now time.Time) (findings []finding) {
	if len(r.heartbeats) == 0 && !slices.ContainsFunc(r.services, isChecked) {
		return []finding{{noCheck, "healthcert has no check here"}}
	}
	if r.consulIsDown() {
		return []finding{{consulDown, "its Consul agent is down, so it is out of DNS"}}
	}
	if len(r.services) == 0 {
		return r.heartbeats[0].withNoService(now)
	}
	for _, h := range r.heartbeats {
		findings = append(findings, h.ownFindings()...)
	}
	for _, service := range r.services {
		findings = append(findings, r.serviceFindings(service, now)...)
	}
	return findings
}

// ownFindings returns what the heartbeat's own check shows.
func (h reporter) ownFindings() []finding {
	switch {
	case h.status() == consul.Passing:
		return nil
	case !h.isRunning():
		return []finding{{heartbeatDown, "the heartbeat is silent"}}
	case h.Trouble == heartbeat.GateDown:
		return []finding{{gateDown, "the gate is down"}}
	case h.Trouble == heartbeat.CannotTell && h.Words != "":
		return []finding{{cannotTell, "the heartbeat cannot tell: " + h.Words}}
	}
	return []finding{{cannotTell, "the heartbeat cannot tell, or has stopped"}}
}

// withNoService is for a node with none of Nomad's services. Nomad takes them away when it stops,
// and Consul drops a killed agent's after a minute. A heartbeat passes only while its Consul
// agent has those services, so a heartbeat that still passes in the catalog is not getting through.
func (h reporter) withNoService(now time.Time) []finding {
	if h.status() == consul.Passing {
		const why = "the catalog does not show Nomad's services; the heartbeat may have lost its token"
		return []finding{{reportOverdue, why}}
	}
	return []finding{h.explain(finding{agentDown, "Nomad is not registered in Consul"}, now)}
}

// explain returns the heartbeat's reason why its agent fails, or else the finding that the checks alone have given.
func (h reporter) explain(fromChecks finding, now time.Time) finding {
	if !h.isRunning() {
		return fromChecks
	}
	switch cause := Cause(h.Trouble); cause {
	case agentDown:
		return finding{cause, "Nomad is not running"}
	case agentFrozen:
		return finding{cause, "Nomad is frozen, and answers nothing"}
	case agentExpired:
		if h.Agent.HasEnded(now) {
			return finding{cause, "the agent's certificate " + h.Agent.Ending(now)}
		}
		return finding{cause, "the agent's certificate has expired"}
	case noLeader, agentUnhealthy:
		return finding{cause, "Nomad is unhealthy: " + h.Words}
	default:
		return fromChecks
	}
}

func (r registrations) serviceFindings(s consul.Instance, now time.Time) []finding {
	answer, checked := answerOn(s)
	h := r.heartbeatOf(answer)
	portIsClosed := statusOf(s, consul.TCPCheck.ID(s.Service.ID)) == consul.Critical
	switch {
	case !checked && portIsClosed && len(r.heartbeats) > 0:
		return nil // the service is left over from an earlier address, and Consul will drop it
	case !checked:
		return []finding{{noCheck, "one of Nomad's services has no check"}}
	case portIsClosed:
		return []finding{h.explain(finding{agentDown, "the agent's port is closed"}, now)}
	case answer.Status == consul.Critical && strings.HasPrefix(answer.Output, "TTL expired"): // Consul's own words
		return []finding{{heartbeatDown, "the heartbeat is silent"}}
	case answer.Status == consul.Critical:
		why := strings.TrimSuffix("the agent fails its health check: "+strings.TrimPrefix(answer.Output, "unhealthy: "), ": ")
		return []finding{h.explain(finding{agentUnhealthy, why}, now)}
	case answer.Status != consul.Passing:
		return []finding{{cannotTell, "the check cannot tell"}}
	case answer.CheckID == consul.VerdictCheck.ID(s.Service.ID) && len(r.heartbeats) == 0:
		return []finding{{cannotTell, "the heartbeat's own service is missing"}}
	case h.VerifyHTTPSClient == nomad.On && failsNomadsHTTPCheck(s):
		return []finding{{staleCheck, "out of DNS: Nomad's own HTTP check is left from when verify_https_client was off"}}
	}
	return nil
}

// heartbeatOf returns the heartbeat that has registered a check. It is zero if the catalog has none.
func (r registrations) heartbeatOf(check consul.Check) reporter {
	for _, h := range r.heartbeats {
		if consul.Owns(h.name(), check) {
			return h
		}
	}
	return reporter{}
}

func failsNomadsHTTPCheck(s consul.Instance) bool {
	isFailing := func(check consul.Check) bool {
		return strings.HasPrefix(check.CheckID, consul.NomadCheckPrefix) && check.Status == consul.Critical
	}
	return heartbeat.ListenerOf(s.Service) == nomad.HTTP && slices.ContainsFunc(s.Checks, isFailing)
}

// answerOn returns the check that holds the agent's answer, whichever checker made it.
// A check in our Consul file has the ID of its service. A stand-in's TCP check has another, and does not count.
func answerOn(s consul.Instance) (answer consul.Check, found bool) {
	id := s.Service.ID
	for _, checkID := range []string{consul.VerdictCheck.ID(id), consul.TTLCheck.ID(id), id} {
		if check, found := checkOn(s, checkID); found && strings.HasPrefix(checkID, consul.CheckPrefix) {
			return check, true
		}
	}
	return consul.Check{}, false
}

func isChecked(s consul.Instance) bool {
	_, checked := answerOn(s)
	return checked
}

func checkOn(i consul.Instance, checkID string) (check consul.Check, found bool) {
	for _, check := range i.Checks {
		if check.CheckID == checkID {
			return check, true
		}
	}
	return consul.Check{}, false
}

// statusOf returns "" for a check that is missing.
func statusOf(i consul.Instance, checkID string) string {
	check, _ := checkOn(i, checkID)
	return check.Status
}
