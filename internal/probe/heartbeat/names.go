package heartbeat

import (
	"strings"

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
	// VerdictCheck holds what the agent said through the gate, and never runs out.
	VerdictCheck CheckKind = "verdict"
)

// ID returns the ID of this kind of check on a service.
func (k CheckKind) ID(serviceID string) string {
	return consul.CheckPrefix + string(k) + "-" + strings.TrimPrefix(serviceID, NomadPrefix)
}

// listenerOf goes by the first tag, since Nomad puts the operator's own tags after it.
func listenerOf(s consul.Service) nomad.Listener {
	if len(s.Tags) > 0 && (s.Tags[0] == string(nomad.RPC) || s.Tags[0] == string(nomad.Serf)) {
		return nomad.Listener(s.Tags[0])
	}
	return nomad.HTTP
}

// checkName says "liveness" for the ports through which servers find each other. There any answer is
// healthy: a server is unhealthy until there is a leader, and there is none until the servers have met.
func checkName(mode nomad.Mode, s consul.Service) string {
	if listenerOf(s) == nomad.HTTP {
		return "Nomad " + string(mode) + " health"
	}
	return "Nomad " + string(mode) + " liveness"
}

const (
	beforeOwner = "Attached by healthprobe for "
	afterOwner  = " at "
)

// ownerNote starts the notes of the checks that a node's heartbeat registers.
// Several Nomad agents can share one Consul agent, and each heartbeat leaves the others' checks alone.
func ownerNote(node string) string { return beforeOwner + node + afterOwner }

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
