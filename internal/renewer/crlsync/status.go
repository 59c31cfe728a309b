package crlsync

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math/big"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/crl"
)

// A lastFetch is how a source's latest fetch went. It is on disk, so that
// status, verify and a renewer run by a timer all report the same.
type lastFetch struct {
	Source      config.CRLSource `json:"source"`
	Error       string           `json:"error,omitempty"`
	LastSuccess time.Time        `json:"last_success,omitzero"`
}

// A Status is how one source stands.
type Status struct {
	lastFetch
	// Edition is that of the source's latest stored CRL, or zero if it has none.
	crl.Edition
}

func (m *Mirror) lastFetchPath(source config.CRLSource) string {
	return filepath.Join(m.config.CRLDir, sourceID(source)+".json")
}

func (m *Mirror) status(source config.CRLSource) (s Status) {
	// If the file is missing or damaged, the source counts as never fetched.
	if data, err := readfile.Bytes(m.lastFetchPath(source), readfile.MaxConfig); err == nil {
		_ = json.Unmarshal(data, &s.lastFetch)
	}
	if own := m.copiesFrom(source); len(own) > 0 {
		s.Edition = slices.MaxFunc(own, func(a, b *crl.Copy) int { return a.ThisUpdate.Compare(b.ThisUpdate) }).Edition
	}
	s.Source = source
	return s
}

func (m *Mirror) recordFetch(source config.CRLSource, failure error) error {
	last := lastFetch{Source: source, LastSuccess: time.Now().UTC()}
	if failure != nil {
		last.Error, last.LastSuccess = strings.ReplaceAll(failure.Error(), "\n", "; "), m.status(source).LastSuccess
	}
	data, err := json.Marshal(last)
	if err != nil {
		return err
	}
	return atomicfile.Write(m.config.CRLDir, atomicfile.Public(filepath.Base(m.lastFetchPath(source)), append(data, '\n')))
}

// Statuses describes each source, in the config's order, from the files on disk.
func (m *Mirror) Statuses() (statuses []Status) {
	for _, source := range m.config.Revocation.Sources {
		statuses = append(statuses, m.status(source))
	}
	return statuses
}

// IsUp reports whether the latest fetch gave a CRL that could be used.
func (s Status) IsUp() bool { return s.Error == "" && !s.LastSuccess.IsZero() }

// Warning says why this node may be missing revocations, or returns "" if it has no reason to think so.
func (s Status) Warning() string {
	switch {
	case s.Error != "" && s.ThisUpdate.IsZero():
		return fmt.Sprintf("no CRL is stored from %s: %s", s.Source, s.Error)
	case s.Error != "":
		return fmt.Sprintf("the CRL from %s is not being updated, and the stored one stays in force: %s", s.Source, s.Error)
	case s.LastSuccess.IsZero():
		return fmt.Sprintf(`the CRL from %s has not been fetched yet; run "healthcert renew --once"`, s.Source)
	case !s.NextUpdate.IsZero() && time.Now().After(s.NextUpdate):
		return fmt.Sprintf("the CRL from %s is stale, since its CA promised a new one by %s; it stays in force, but have the CA publish again", s.Source, s.NextUpdate.UTC().Format(time.RFC3339))
	}
	return ""
}

// Summary names the source's stored CRL.
func (s Status) Summary() string { return "CRL " + describe(s.Edition) }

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
	family("healthcert_crl_next_update_timestamp_seconds", "When the stored CRL turns stale, or 0 if unknown.",
		func(s Status) float64 { return float64(max(s.NextUpdate.Unix(), 0)) })
	family("healthcert_crl_number", "The stored CRL's number, or 0.", func(s Status) float64 {
		number, _ := cmp.Or(s.Number, new(big.Int)).Float64()
		return number
	})
}
