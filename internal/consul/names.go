package consul

import (
	"slices"
	"strings"
	"time"
)

// This file names what healthcert registers in Consul. Consul stores these names, so they must not change.

// CheckPrefix starts the ID of every check and service that healthcert defines.
const CheckPrefix = "healthcert-"

// HeartbeatService is the name of the service that each heartbeat registers for itself.
const HeartbeatService = "healthcert"

// HeartbeatID returns the ID of a node's HeartbeatService. The service's TTL check has the same ID.
func HeartbeatID(node string) string { return CheckPrefix + "heartbeat-" + node }

// The keys in the Meta of a HeartbeatService, which holds a heartbeat.Report. Times are in RFC 3339, and
// a certificate's life is FROM/UNTIL. Do not trust the values: any node can write anything there.
const (
	MetaDate    = "reported"
	MetaVersion = "version"
	// MetaSettings is a digest of the heartbeat's flags. It lets verify notice that they are out of date.
	MetaSettings = "settings"

	MetaReceived       = "received" // of the identity
	MetaExpires        = "expires"  // of the identity
	MetaDelegateLife   = "delegate_life"
	MetaDelegateSerial = "delegate_serial"
	MetaDelegateKey    = "delegate_key"
	MetaCALives        = "ca_lives"
	MetaCAKeys         = "ca_keys" // of the CAs whose CRLs the node needs, with commas between
	MetaRenewer        = "renewer"
	MetaCRLNumber      = "crl_number" // of each stored CRL, with commas between
	MetaCRLPrefix      = "crl_of_"    // followed by the signer's key

	MetaAgentLife         = "agent_life"
	MetaAgentCALives      = "agent_ca_lives"
	MetaAgentRenewed      = "agent_renewed"
	MetaVerifyHTTPSClient = "verify_https_client"
	MetaTrouble           = "trouble"
	MetaWords             = "words"
)

// A CheckKind is one of the checks that a heartbeat registers for an agent's service.
type CheckKind string

// The kinds of check.
const (
	// TTLCheck was registered by the retired checker consul-ttl. It would expire, so the heartbeat removes it.
	TTLCheck CheckKind = "ttl"
	// TCPCheck is run by Consul, so it catches a killed agent even if no heartbeat is running.
	TCPCheck CheckKind = "tcp"
	// TrialCheck is a TCP check on the HeartbeatService, which shows whether Consul can reach an address.
	TrialCheck CheckKind = "trial"
	// VerdictCheck holds what the agent said through the gate. It never expires.
	VerdictCheck CheckKind = "verdict"
)

// ID returns the ID of this kind of check on a service.
func (k CheckKind) ID(serviceID string) string {
	return CheckPrefix + string(k) + "-" + strings.TrimPrefix(serviceID, NomadPrefix)
}

// TrialID returns the ID of the TrialCheck that dials one of a service's possible addresses.
func TrialID(serviceID, address string) string { return TrialCheck.ID(serviceID) + "-" + address }

// IsTrialOf reports whether a check is one of a node's TrialChecks.
func IsTrialOf(node string, check Check) bool {
	return check.ServiceID == HeartbeatID(node) && strings.HasPrefix(check.CheckID, TrialCheck.ID(""))
}

// FailedTrials returns the addresses that Consul has tried for a service's TCP check, if every one has failed.
func FailedTrials(serviceID string, checks map[string]Check) (addresses []string) {
	for id, check := range checks {
		address, isTrial := strings.CutPrefix(id, TrialID(serviceID, ""))
		if !isTrial {
			continue
		}
		if check.Status != Critical {
			return nil
		}
		addresses = append(addresses, address)
	}
	slices.Sort(addresses)
	return addresses
}

// A check's notes read "Attached by healthprobe for NODE at TIME", and for a TCP check go on with " to dial ADDRESS".
const (
	beforeOwner   = "Attached by healthprobe for "
	afterOwner    = " at "
	beforeDialled = " to dial "
)

// CheckNotes returns the notes for a check of a node's heartbeat. address is "" unless it is a TCP check.
// The time makes each registration differ from the last, so that Consul copies it to the catalog at once.
func CheckNotes(node string, now time.Time, address string) string {
	text := beforeOwner + node + afterOwner + now.UTC().Format(time.RFC3339Nano)
	if address != "" {
		text += beforeDialled + address
	}
	return text
}

// DialledBy returns the address that a TCP check dials, or "" if its notes do not say.
func DialledBy(check Check) string {
	_, address, _ := strings.Cut(check.Notes, beforeDialled)
	return address
}

// OwnerOf returns the node whose heartbeat registered a check, or "".
func OwnerOf(check Check) string {
	rest, isOurs := strings.CutPrefix(check.Notes, beforeOwner)
	if !isOurs {
		return ""
	}
	node, _, _ := strings.Cut(rest, afterOwner)
	return node
}

// Owns reports whether a node's heartbeat registered a check.
func Owns(node string, check Check) bool { return node != "" && OwnerOf(check) == node }

// ChecksOf returns the IDs of the checks that a node's heartbeat has registered. A TTLCheck names no owner, so it
// counts as every node's: if it were left behind, it would take a healthy agent out of DNS.
func ChecksOf(node string, local Registry) (ids []string) {
	for id, check := range local.Checks {
		if Owns(node, check) || id == TTLCheck.ID(check.ServiceID) {
			ids = append(ids, id)
		}
	}
	return ids
}
