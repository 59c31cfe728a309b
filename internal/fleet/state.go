package fleet

import (
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/consul"
)

// A State is how a node stands. It follows from the node's checks alone, never from what the node says in Meta.
type State string

// The states.
const (
	OK State = "ok"
	// Unchecked is a node with a service of Nomad's on which healthcert has no check.
	Unchecked State = "unchecked"
	// Unwatched is a node whose checks are there, but have no current answer from the agent.
	Unwatched State = "unwatched"
	// Unhealthy is a node whose agent fails a check of ours, or is gone.
	Unhealthy State = "unhealthy"
)

func bestFirst() []State { return []State{OK, Unchecked, Unwatched, Unhealthy} }

// An assessment is a state with its reason.
type assessment struct {
	state  State
	reason string
}

// registrations are one node's entries in the catalog.
type registrations struct {
	// services are those of the node's Nomad agents.
	services   []consul.Instance
	heartbeats []consul.Instance
}

// assess returns the worst assessment among the node's services and heartbeats.
func (r registrations) assess() assessment {
	if len(r.heartbeats) == 0 && !slices.ContainsFunc(r.services, isChecked) {
		return assessment{Unchecked, "healthcert has no check here"}
	}
	anyInstance := slices.Concat(r.heartbeats, r.services)[0] // each instance also lists its node's checks
	if statusOf(anyInstance, consul.AgentCheckID) == consul.Critical {
		// The catalog keeps each check as that agent last reported it.
		return assessment{Unwatched, "its Consul agent is down, so it is out of DNS"}
	}
	var all []assessment
	for _, heartbeat := range r.heartbeats {
		all = append(all, assessHeartbeat(heartbeat))
	}
	for _, service := range r.services {
		all = append(all, r.assessService(service))
	}
	if len(r.services) == 0 {
		all = append(all, assessLoneHeartbeat(all[0]))
	}
	return slices.MaxFunc(all, func(a, b assessment) int {
		return slices.Index(bestFirst(), a.state) - slices.Index(bestFirst(), b.state)
	})
}

func assessHeartbeat(heartbeat consul.Instance) assessment {
	switch statusOf(heartbeat, heartbeat.Service.ID) {
	case consul.Passing:
		return assessment{state: OK}
	case consul.Warning:
		return assessment{Unwatched, "the heartbeat cannot tell, or has stopped"}
	}
	return assessment{Unwatched, "the heartbeat is silent"}
}

// assessLoneHeartbeat is for a node with none of Nomad's services. Nomad takes them away when it stops,
// and Consul drops a killed agent's after a minute. A heartbeat passes only while its Consul
// agent has those services, so with a passing heartbeat it is only the catalog that lacks them.
func assessLoneHeartbeat(heartbeat assessment) assessment {
	if heartbeat.state == OK {
		return assessment{Unwatched, "the catalog does not show Nomad's services"}
	}
	return assessment{Unhealthy, "Nomad is not registered in Consul"}
}

func (r registrations) assessService(s consul.Instance) assessment {
	answer, checked := answerOn(s)
	portIsClosed := statusOf(s, consul.TCPCheck.ID(s.Service.ID)) == consul.Critical
	switch {
	case !checked && portIsClosed && len(r.heartbeats) > 0:
		// The service is left over from an earlier address, and Consul will drop it.
		return assessment{state: OK}
	case !checked:
		return assessment{Unchecked, "one of Nomad's services has no check"}
	case portIsClosed:
		return assessment{Unhealthy, "the agent's port is closed"}
	case answer.Status == consul.Critical && strings.HasPrefix(answer.Output, "TTL expired"): // Consul's own words
		return assessment{Unwatched, "the heartbeat is silent"}
	case answer.Status == consul.Critical:
		return assessment{Unhealthy, "the agent fails its health check"}
	case answer.Status != consul.Passing:
		return assessment{Unwatched, "the check cannot tell"}
	case answer.CheckID == consul.VerdictCheck.ID(s.Service.ID) && len(r.heartbeats) == 0:
		return assessment{Unwatched, "the heartbeat's own service is missing"}
	}
	return assessment{state: OK}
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
