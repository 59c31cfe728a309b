package renewer

import (
	"bytes"
	"fmt"
	"path/filepath"
	"time"

	"github.com/healthcert/healthcert/internal/daemon/metrics"
	"github.com/healthcert/healthcert/internal/file/atomicfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/renew"
)

// writeMetrics adds each identity's metrics to p. Every value comes from the identity
// directories, so the service and a run from a timer report the same.
func (ids *Identities) writeMetrics(p *metrics.Page) {
	statuses := ids.Status()
	family := func(name string, kind metrics.Kind, help string, value func(renew.Status) float64) {
		p.Family("healthcert_"+name, kind, help)
		for _, s := range statuses {
			p.Sample(value(s), metrics.Label{Name: "identity", Value: s.Name})
		}
	}
	family("identity_valid", metrics.Gauge, "1 if the identity is whole, trusted and not expired.",
		func(s renew.Status) float64 { return metrics.Bool(s.State == renew.Valid) })
	family("identity_expiry_timestamp_seconds", metrics.Gauge,
		"The earliest expiry in the identity's chain, or 0 if it has none.",
		func(s renew.Status) float64 { return timestamp(s.Expires) })
	family("ca_expiry_timestamp_seconds", metrics.Gauge,
		"The earliest expiry among the delegate and the CAs above it, or 0 if unknown.",
		func(s renew.Status) float64 { return timestamp(s.CAExpires) })
	family("last_success_timestamp_seconds", metrics.Gauge, "When the current certificate was received, or 0.",
		func(s renew.Status) float64 { return timestamp(s.Issued) })
	family("failures_total", metrics.Counter, "Passes in which issuing or the reload hook failed.",
		func(s renew.Status) float64 { return float64(s.Failures) })
	family("failing", metrics.Gauge, "1 if the last pass failed.",
		func(s renew.Status) float64 { return metrics.Bool(s.LastError != "") })
	family("hook_pending", metrics.Gauge, "1 until on_renew has succeeded for the current certificate.",
		func(s renew.Status) float64 { return metrics.Bool(s.HookPending) })
	ids.crls.WriteMetrics(p)
}

// writeTextfile writes the metrics to metrics_textfile, if that is set. It skips the write
// if the file is up to date, or if ids holds only some of the config's identities.
func (ids *Identities) writeTextfile() error {
	path := ids.config.Renew.MetricsTextfile
	if path == "" || len(ids.renewers) < len(ids.config.Identities) {
		return nil
	}
	var page metrics.Page
	ids.writeMetrics(&page)
	if old, err := readfile.Bytes(path, readfile.MaxConfig); err == nil && bytes.Equal(old, page.Bytes()) {
		return nil
	}
	err := atomicfile.MkdirAll(filepath.Dir(path), 0o755)
	if err == nil {
		err = atomicfile.WriteThrough(path, page.Bytes())
	}
	if err != nil {
		return fmt.Errorf("metrics_textfile: %w", err)
	}
	return nil
}

// timestamp returns t in Unix seconds, and 0 for the zero time.
func timestamp(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return float64(t.Unix())
}
