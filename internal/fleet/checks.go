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

// This file finds what is wrong now. A node's checks decide that. Its report says why, and can only add to it.

// registrations are one node's entries in the catalog.
type registrations struct {
	// services are those of the node's Nomad agents. Several agents can share a Consul agent.
	services   []consul.Instance
	heartbeats []heartbeatService
}

// A heartbeatService is a heartbeat's own service, with the report in its Meta.
type heartbeatService struct {
	consul.Instance
	heartbeat.Report
}

// name returns the node's name in its identity, which need not be Consul's.
func (h heartbeatService) name() string {
	return strings.TrimPrefix(h.Service.ID, consul.HeartbeatID(""))
}

// identityEnd also knows the end that an older heartbeat reports, with no beginning.
func (h heartbeatService) identityEnd() End {
	until, _ := time.Parse(time.RFC3339, h.Service.Meta[consul.MetaExpires]) // zero on an error
	return End{validity.Period{Until: until}}
}

func (h heartbeatService) status() string { return statusOf(h.Instance, h.Service.ID) }

// isRunning is false once the heartbeat's own check has run out. Its report is then out of date.
func (h heartbeatService) isRunning() bool {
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
	allAreChecked := !slices.ContainsFunc(r.services, func(s consul.Instance) bool { return !isChecked(s) })
	for _, h := range r.heartbeats {
		// Beside a service with no check, a heartbeat that finds no agent may only be asking at a former address.
		if claim := h.explain(finding{}, now); claim.cause != "" && allAreChecked {
			findings = append(findings, claim)
		} else {
			findings = append(findings, h.ownFindings()...)
		}
	}
	for _, service := range r.services {
		findings = append(findings, r.serviceFindings(service, now)...)
	}
	return findings
}

// ownFindings returns what the heartbeat's own check shows.
func (h heartbeatService) ownFindings() []finding {
	switch {
	case h.status() == consul.Passing:
		return nil
	case !h.isRunning():
		return []finding{{heartbeatDown, "the heartbeat is silent"}}
	case h.Trouble == heartbeat.GateDown:
		return []finding{{gateDown, "the gate is down"}}
	case h.Words != "":
		return []finding{{cannotTell, "the heartbeat cannot tell: " + h.Words}}
	}
	return []finding{{cannotTell, "the heartbeat cannot tell, or has stopped"}}
}

// withNoService is for a node with none of Nomad's services. Nomad takes them away when it stops,
// and Consul drops a killed agent's after a minute. A heartbeat passes only while its Consul
// agent has those services, so a heartbeat that still passes in the catalog is not getting through.
func (h heartbeatService) withNoService(now time.Time) []finding {
	if h.status() == consul.Passing {
		const why = "the catalog does not show Nomad's services; the heartbeat may have lost its token"
		return []finding{{reportOverdue, why}}
	}
	return []finding{h.explain(finding{agentDown, "Nomad is not registered in Consul"}, now)}
}

// explain returns the heartbeat's reason why its agent fails, or else the finding that the checks alone have given.
func (h heartbeatService) explain(fromChecks finding, now time.Time) finding {
	if !h.isRunning() {
		return fromChecks
	}
	switch cause := Cause(h.Trouble); cause {
	case agentDown:
		return finding{cause, "Nomad is not running"}
	case agentFrozen:
		return finding{cause, "Nomad is frozen, and answers nothing"}
	case agentExpired:
		why := "the agent's certificate has expired"
		if h.Agent.HasEnded(now) {
			why = "the agent's certificate " + h.Agent.Ending(now)
		}
		if !h.RenewedSince.IsZero() {
			why += "; it is renewed on disk, but not loaded"
		}
		return finding{cause, why}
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
	}
	return nomadsCheckFindings(s, h.VerifyHTTPSClient)
}

// nomadsCheckFindings is for the HTTP check that Nomad registers while verify_https_client is off.
func nomadsCheckFindings(s consul.Instance, verifyHTTPSClient nomad.Switch) []finding {
	i := slices.IndexFunc(s.Checks, func(check consul.Check) bool {
		return strings.HasPrefix(check.CheckID, consul.NomadCheckPrefix) && check.Status == consul.Critical
	})
	switch {
	case i < 0 || heartbeat.ListenerOf(s.Service) != nomad.HTTP:
		return nil
	case verifyHTTPSClient == nomad.On:
		return []finding{{staleCheck, "out of DNS: Nomad's own HTTP check is left from when verify_https_client was off"}}
	case s.Checks[i].Output == "": // a new check is critical until it first runs
		return nil
	}
	return []finding{{agentUnhealthy, "out of DNS: Nomad's own HTTP check fails: " + s.Checks[i].Output}}
}

// heartbeatOf returns the heartbeat that has registered a check. It is zero if the catalog has none.
func (r registrations) heartbeatOf(check consul.Check) heartbeatService {
	for _, h := range r.heartbeats {
		if consul.Owns(h.name(), check) {
			return h
		}
	}
	return heartbeatService{}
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
