package heartbeat

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/internal/nomad"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/pki/validity"
)

// Consul refuses a whole service whose Meta has a value of over 512 bytes, or over 64 keys.
const (
	maxMetaValue = 512
	maxCAs       = 8
	maxSigners   = 32
)

// A Report is what a heartbeat says of its node, in the Meta of its own service. "healthcert fleet" reads it.
// A field is zero where the heartbeat does not know. Any node can claim anything here.
type Report struct {
	// Date is when the heartbeat last wrote the report. One that has lost its token cannot move it on.
	Date              time.Time
	Version, Settings string
	IdentityFacts
	AgentFacts
	// RenewerHasStopped is true if a service, a timer or cron has renewed the identity, and none does now.
	RenewerHasStopped bool
}

// IdentityFacts are the part of a Report that comes from the identity's directory.
type IdentityFacts struct {
	// Identity runs from when the identity was received to the earliest end in its chain.
	Identity validity.Period
	// Delegate is the life of the delegate or node CA that has signed the identity.
	Delegate       validity.Period
	DelegateSerial string
	// OwnKey is the delegate's key, unless the delegate serves a whole region. No other node should have it.
	OwnKey revocation.KeyID
	// CAs are the other CAs above the identity.
	CAs []validity.Period
	// CAKeys are the keys of the CAs whose CRLs the node needs: the Delegate first, if there is one,
	// then the other CAs above the identity, and then the agent CAs. Meta has room for seven.
	CAKeys    []revocation.KeyID
	CRLNumber string
	CRLs      map[revocation.KeyID]revocation.Arrivals
}

// AgentFacts are the part of a Report that comes from asking the agent.
type AgentFacts struct {
	// Agent is the life of the certificate that the agent showed last, and AgentCAs those of the CAs above it.
	Agent             validity.Period
	AgentCAs          []validity.Period
	VerifyHTTPSClient nomad.Switch
	// RenewedSince is since when a certificate that ends later has been on disk, and not loaded.
	RenewedSince time.Time
	Trouble      Trouble
	// Words say more about Trouble: they are the agent's own if it says that it is unhealthy,
	// and otherwise why the heartbeat cannot tell.
	Words string
}

// Meta returns the report as the Meta of a service.
func (r Report) Meta() map[string]string {
	meta := map[string]string{
		consul.MetaDate:              formatTime(r.Date),
		consul.MetaVersion:           r.Version,
		consul.MetaSettings:          r.Settings,
		consul.MetaReceived:          formatTime(r.Identity.From),
		consul.MetaExpires:           formatTime(r.Identity.Until),
		consul.MetaDelegateLife:      formatPeriods(r.Delegate),
		consul.MetaDelegateSerial:    r.DelegateSerial,
		consul.MetaDelegateKey:       string(r.OwnKey),
		consul.MetaCALives:           formatPeriods(r.CAs...),
		consul.MetaCAKeys:            formatKeys(r.CAKeys),
		consul.MetaCRLNumber:         r.CRLNumber,
		consul.MetaAgentLife:         formatPeriods(r.Agent),
		consul.MetaAgentCALives:      formatPeriods(r.AgentCAs...),
		consul.MetaAgentRenewed:      formatTime(r.RenewedSince),
		consul.MetaVerifyHTTPSClient: string(r.VerifyHTTPSClient),
		consul.MetaTrouble:           string(r.Trouble),
		consul.MetaWords:             r.Words,
	}
	if r.RenewerHasStopped {
		meta[consul.MetaRenewer] = renewerStopped
	}
	signers := slices.DeleteFunc(slices.Sorted(maps.Keys(r.CRLs)), func(k revocation.KeyID) bool { return !k.IsValid() })
	for _, signer := range signers[:min(len(signers), maxSigners)] {
		meta[consul.MetaCRLPrefix+string(signer)] = r.CRLs[signer].String()
	}
	for key, value := range meta {
		// Consul would change bytes that are not UTF-8, and every beat would then register the service again.
		meta[key] = strings.ToValidUTF8(value[:min(len(value), maxMetaValue)], "")
	}
	maps.DeleteFunc(meta, func(_, value string) bool { return value == "" })
	return meta
}

const renewerStopped = "stopped"

// ParseReport is the inverse of Report.Meta. It leaves a field zero if it cannot read it.
func ParseReport(meta map[string]string) Report {
	r := Report{
		Date: parseTime(meta[consul.MetaDate]), Version: meta[consul.MetaVersion], Settings: meta[consul.MetaSettings],
		RenewerHasStopped: meta[consul.MetaRenewer] == renewerStopped,
		IdentityFacts: IdentityFacts{
			Identity:       parsePeriod(meta[consul.MetaReceived] + "/" + meta[consul.MetaExpires]),
			Delegate:       parsePeriod(meta[consul.MetaDelegateLife]),
			DelegateSerial: meta[consul.MetaDelegateSerial],
			OwnKey:         revocation.KeyID(meta[consul.MetaDelegateKey]),
			CAs:            parsePeriods(meta[consul.MetaCALives]),
			CAKeys:         parseKeys(meta[consul.MetaCAKeys]),
			CRLNumber:      meta[consul.MetaCRLNumber],
			CRLs:           map[revocation.KeyID]revocation.Arrivals{},
		},
		AgentFacts: AgentFacts{
			Agent:        parsePeriod(meta[consul.MetaAgentLife]),
			AgentCAs:     parsePeriods(meta[consul.MetaAgentCALives]),
			RenewedSince: parseTime(meta[consul.MetaAgentRenewed]),
			Trouble:      Trouble(meta[consul.MetaTrouble]),
			Words:        meta[consul.MetaWords],
		},
	}
	if setting := nomad.Switch(meta[consul.MetaVerifyHTTPSClient]); setting == nomad.On || setting == nomad.Off {
		r.VerifyHTTPSClient = setting
	}
	for key, value := range meta {
		if signer, isCRL := strings.CutPrefix(key, consul.MetaCRLPrefix); isCRL {
			r.CRLs[revocation.KeyID(signer)] = revocation.ParseArrivals(value)
		}
	}
	return r
}

func formatKeys(keys []revocation.KeyID) string {
	var parts []string
	for _, key := range keys {
		parts = append(parts, string(key))
	}
	return strings.Join(parts, ",")
}

func parseKeys(text string) (keys []revocation.KeyID) {
	for part := range strings.SplitSeq(text, ",") {
		if key := revocation.KeyID(part); key.IsValid() {
			keys = append(keys, key)
		}
	}
	return keys
}

func formatTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.UTC().Format(time.RFC3339)
}

func parseTime(text string) time.Time {
	t, _ := time.Parse(time.RFC3339, text) // zero on an error
	return t
}

// formatPeriods returns FROM/UNTIL for each, with commas between. Of too many, it keeps those that end first.
func formatPeriods(periods ...validity.Period) string {
	var parts []string
	for _, p := range slices.SortedFunc(slices.Values(periods), validity.ByEnd) {
		if !p.IsZero() && len(parts) < maxCAs {
			parts = append(parts, formatTime(p.From)+"/"+formatTime(p.Until))
		}
	}
	return strings.Join(parts, ",")
}

func parsePeriod(text string) validity.Period {
	from, until, _ := strings.Cut(text, "/")
	if from == "" {
		return validity.Period{}
	}
	return validity.Period{From: parseTime(from), Until: parseTime(until)}
}

func parsePeriods(text string) (periods []validity.Period) {
	for part := range strings.SplitSeq(text, ",") {
		if p := parsePeriod(part); !p.IsZero() {
			periods = append(periods, p)
		}
	}
	return periods
}
