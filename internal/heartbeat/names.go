package heartbeat

import (
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
)

// ServiceName is the name of the heartbeat's own service.
const ServiceName = "healthcert"

// ServiceID returns the ID of a node's own service, which is also that of its one check.
func ServiceID(node string) string { return consul.CheckPrefix + "heartbeat-" + node }

// The keys of that service's Meta. Any node can claim anything there.
const (
	MetaVersion        = "version"
	MetaExpires        = "expires" // of the identity, in RFC 3339
	MetaDelegateSerial = "delegate_serial"
	MetaCRLNumber      = "crl_number" // of each stored CRL, with commas between
	// MetaSettings is Options.Digest, by which verify knows a heartbeat that runs on outdated flags.
	MetaSettings = "settings"
)

// A CheckKind is one of the checks that a heartbeat puts on an agent's service.
type CheckKind string

// The kinds of check.
const (
	// TTLCheck is what the retired checker consul-ttl registered. It runs out, so the heartbeat removes it.
	TTLCheck CheckKind = "ttl"
	// TCPCheck is run by Consul, and so catches a killed agent with no heartbeat running.
	TCPCheck CheckKind = "tcp"
	// TrialCheck is a TCP check on the heartbeat's own service, which shows whether Consul can reach an address.
	TrialCheck CheckKind = "trial"
	// VerdictCheck holds what the agent said through the gate, and never runs out.
	VerdictCheck CheckKind = "verdict"
)

// ID returns the ID of this kind of check on a service.
func (k CheckKind) ID(serviceID string) string {
	return consul.CheckPrefix + string(k) + "-" + strings.TrimPrefix(serviceID, NomadPrefix)
}

func trialID(serviceID, address string) string { return TrialCheck.ID(serviceID) + "-" + address }

func isTrialOf(node string, check consul.Check) bool {
	return check.ServiceID == ServiceID(node) && strings.HasPrefix(check.CheckID, TrialCheck.ID(""))
}

// FailedTrials returns the addresses that Consul has tried for a service's TCP check, if every one has failed.
func FailedTrials(serviceID string, checks map[string]consul.Check) (addresses []string) {
	for id, check := range checks {
		if address, isTrial := strings.CutPrefix(id, trialID(serviceID, "")); isTrial {
			if check.Status != consul.Critical {
				return nil
			}
			addresses = append(addresses, address)
		}
	}
	slices.Sort(addresses)
	return addresses
}

// ListenerOf returns the listener of an agent's service. It goes by the first tag,
// since Nomad puts the operator's own tags after that.
func ListenerOf(s consul.Service) nomad.Listener {
	if len(s.Tags) > 0 && (s.Tags[0] == string(nomad.RPC) || s.Tags[0] == string(nomad.Serf)) {
		return nomad.Listener(s.Tags[0])
	}
	return nomad.HTTP
}

// checkName returns the name of a service's verdict.
func checkName(s agentService) string {
	if s.listener == nomad.HTTP {
		return "Nomad " + string(s.mode) + " health"
	}
	return "Nomad " + string(s.mode) + " liveness"
}

const (
	beforeOwner   = "Attached by healthprobe for "
	afterOwner    = " at "
	beforeDialled = " to dial "
)

// notes returns the notes of a check, which name its owner and the address that it dials, if any.
// The time makes each registration differ from the last, so that Consul copies it to the catalog at once.
func notes(node string, now time.Time, dials string) string {
	text := beforeOwner + node + afterOwner + now.UTC().Format(time.RFC3339Nano)
	if dials != "" {
		text += beforeDialled + dials
	}
	return text
}

// dialledBy returns the address that a TCP check dials, or "" if its notes do not say.
func dialledBy(check consul.Check) string {
	_, address, _ := strings.Cut(check.Notes, beforeDialled)
	return address
}

// OwnerOf returns the node whose heartbeat registered a check, or "".
func OwnerOf(check consul.Check) string {
	rest, isOurs := strings.CutPrefix(check.Notes, beforeOwner)
	if !isOurs {
		return ""
	}
	node, _, _ := strings.Cut(rest, afterOwner)
	return node
}

// Owns reports whether a node's heartbeat registered a check.
func Owns(node string, check consul.Check) bool { return node != "" && OwnerOf(check) == node }
