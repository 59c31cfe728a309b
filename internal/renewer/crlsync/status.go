package crlsync

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// A Status says whether one source works, and which CRL it has given.
type Status struct {
	record
	// Edition is that of the source's latest CRL, or zero if it has given none.
	revocation.Edition
	// Fault says why no revocation can be expected from the source, and Fix what to do. Both are "" if it works.
	Fault, Fix string
	// gap says why the node may lack a full CRL, although the source answers.
	gap string
	// isFormer is true if the source has worked, and what it has given is from a signer that has been replaced.
	isFormer bool
	// fullCRLs holds the node's newest full CRL of each signer in use, from whichever source.
	fullCRLs []seenCRL
}

// Statuses describes each source, in the config's order, from the files on disk.
func (m *Mirror) Statuses() []Status {
	var records []record
	for _, source := range m.config.Revocation.Sources {
		records = append(records, m.readRecord(source))
	}
	return m.rate(records)
}

// rate returns the status for each record. It takes them together,
// since a delta may build on another source's full CRL.
func (m *Mirror) rate(records []record) (statuses []Status) {
	if len(records) == 0 {
		return nil
	}
	var fullCRLs []seenCRL
	for _, r := range records {
		for _, c := range r.Newest {
			if !c.IsDelta() {
				fullCRLs = withNewest(fullCRLs, c)
			}
		}
	}
	node := nodeFacts{store: m.Store(), inUse: m.signersInUse(), fullCRLs: fullCRLs}
	for _, r := range records {
		statuses = append(statuses, r.rate(node))
	}
	return statuses
}

// nodeFacts is what a source's record is rated against.
type nodeFacts struct {
	store revocation.Store
	inUse map[revocation.KeyID]bool
	// fullCRLs holds each signer's newest full CRL, from any source.
	fullCRLs []seenCRL
}

// applicable returns the CRLs whose entries can apply to an identity that the gate admits.
func (n nodeFacts) applicable(crls []seenCRL) []seenCRL {
	return slices.DeleteFunc(slices.Clone(crls), func(c seenCRL) bool { return !n.inUse[c.Signer] })
}

// fullCRL returns the index in fullCRLs of the CRL that c is or builds on, or -1.
func (n nodeFacts) fullCRL(c seenCRL) int {
	return slices.IndexFunc(n.fullCRLs, func(full seenCRL) bool { return full.Signer == c.Signer })
}

// gap says which full CRL the node is missing, as far as a source's CRLs show.
func (n nodeFacts) gap(newest, latest []seenCRL) string {
	for _, c := range newest {
		i := n.fullCRL(c)
		if c.IsDelta() && i >= 0 && isBaseNewer(c, n.fullCRLs[i]) {
			return fmt.Sprintf("it has a delta to CRL number %s, and this node has only %s", c.Base, n.fullCRLs[i].Edition)
		}
	}
	isFull := func(c seenCRL) bool { return !c.IsDelta() }
	if len(latest) > 0 && slices.ContainsFunc(newest, isFull) && !slices.ContainsFunc(latest, isFull) {
		return "it has only a delta, where it used to have a full CRL"
	}
	return ""
}

// isBaseNewer reports whether delta builds on a later CRL than full. That is unknown if full has no number.
func isBaseNewer(delta, full seenCRL) bool {
	return full.Number != nil && delta.Base.Cmp(full.Number) > 0
}

func (r record) rate(node nodeFacts) Status {
	newest, latest := node.applicable(r.Newest), node.applicable(r.LastGiven)
	s := Status{record: r, gap: node.gap(newest, latest), fullCRLs: node.applicable(node.fullCRLs)}
	if len(newest) > 0 {
		s.Edition = slices.MaxFunc(newest, fullFirstThenByDate).Edition
	}
	isLost := func(c seenCRL) bool { return node.store.Signer(c.Signer) == nil }
	hasFullCRL := func(c seenCRL) bool { return node.fullCRL(c) >= 0 }
	latestIsUntrusted := len(latest) == 0 && len(r.LastGiven) > 0
	isLeftBehind := r.HasNewSigner && len(r.Newest) > 0 && time.Since(r.LastSuccess) > revocation.SpreadTime
	s.isFormer = latestIsUntrusted || isLeftBehind
	const fetchNow = `run "healthcert renew --once"`
	switch {
	case r.NotStored != "":
		s.Fault, s.Fix = r.NotStored, "correct that, and "+fetchNow
	case len(r.Newest) == 0 && r.Error == "":
		s.Fault, s.Fix = "it has not been fetched yet", fetchNow
	case len(r.Newest) == 0:
		s.Fault, s.Fix = "it has never given a usable CRL: "+r.Error, "correct that, or name another source with --crl"
	case len(newest) == 0 || latestIsUntrusted:
		s.Fault = "none of its CRLs is signed under a CA that the gate still trusts"
		s.Fix = `publish a CRL of the current CA there; "healthcert revoke --crl FILE --new" starts one`
	case slices.ContainsFunc(newest, isLost):
		s.Fault, s.Fix = "the file with its entries is gone", "have it give its newest full CRL, and "+fetchNow
	case !slices.ContainsFunc(newest, hasFullCRL):
		s.Fault, s.Fix = "it has given only a delta CRL, which leaves out most revocations", "name the full CRL with --crl"
	}
	return s
}

// fullFirstThenByDate puts a full CRL above any delta.
// Numbers do not compare across signers, so dates decide the rest.
func fullFirstThenByDate(a, b seenCRL) int {
	switch {
	case a.IsDelta() == b.IsDelta():
		return a.ThisUpdate.Compare(b.ThisUpdate)
	case a.IsDelta():
		return -1
	}
	return 1
}

// IsUp reports whether the latest fetch gave a CRL that could be used.
func (s Status) IsUp() bool { return s.Error == "" && s.Fault == "" && s.gap == "" }

// HasUnknownSigner reports whether the fetch that returned s met a CRL from a CA that the node does not know.
func (s Status) HasUnknownSigner() bool { return errors.Is(s.failure, revocation.ErrUnknownSigner) }

// Warning says why this node may be missing revocations, or returns "" if it has no reason to think so.
func (s Status) Warning() string {
	switch {
	case s.Fault != "":
		return fmt.Sprintf("revocations from %s do not reach this node, as %s; %s", s.Source, s.Fault, s.Fix)
	case s.Error != "" || s.gap != "":
		return fmt.Sprintf("the CRL from %s is not being updated, and what is stored stays in force: %s",
			s.Source, cmp.Or(s.Error, s.gap))
	case !s.NextUpdate.IsZero() && time.Now().After(s.NextUpdate):
		return fmt.Sprintf("the CRL from %s is stale, since its CA promised a new one by %s; "+
			"it stays in force, but have the CA publish again", s.Source, s.NextUpdate.UTC().Format(time.RFC3339))
	}
	return ""
}

// Warnings returns the Warning of each source that has one.
func (m *Mirror) Warnings() (warnings []string) {
	for _, s := range m.Statuses() {
		if warning := s.Warning(); warning != "" {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

// WriteMetrics adds each source's metrics to p.
func (m *Mirror) WriteMetrics(p *metrics.Page) {
	statuses := m.Statuses()
	if len(statuses) == 0 {
		return
	}
	family := func(name, help string, value func(Status) float64) {
		p.Family(name, metrics.Gauge, help)
		for _, s := range statuses {
			p.Sample(value(s), metrics.Label{Name: "source", Value: string(s.Source)})
		}
	}
	family("healthcert_crl_source_up", "1 if the last fetch gave a CRL that could be used.",
		func(s Status) float64 { return metrics.Bool(s.IsUp()) })
	family("healthcert_crl_last_success_timestamp_seconds", "When a fetch last did, or 0.",
		func(s Status) float64 { return float64(max(s.LastSuccess.Unix(), 0)) })
	family("healthcert_crl_next_update_timestamp_seconds", "When the newest CRL turns stale, or 0 if unknown.",
		func(s Status) float64 { return float64(max(s.NextUpdate.Unix(), 0)) })
	family("healthcert_crl_number", "The newest CRL's number, or 0.", func(s Status) float64 {
		number, _ := cmp.Or(s.Number, new(big.Int)).Float64()
		return number
	})
}
