// Package metrics writes Prometheus's text format. The library client_golang would
// add about 4 MiB to programs of 6 MiB, for the few series that they have.
package metrics

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// A Kind is a metric's type.
type Kind string

// The kinds that Page.Family takes.
const (
	Counter Kind = "counter"
	Gauge   Kind = "gauge"

	histogram Kind = "histogram"
)

// A Label is a name with a value.
type Label struct{ Name, Value string }

// A Page is one scrape's text.
type Page struct {
	bytes.Buffer
	// Timeout is how long the scraper says that it will wait, or zero.
	Timeout time.Duration
	family  string
}

// Family starts a metric. Its samples follow.
func (p *Page) Family(name string, kind Kind, help string) {
	p.family = name
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, kind)
}

// Single adds a whole metric that has one value and no labels.
func (p *Page) Single(name string, kind Kind, help string, value float64) {
	p.Family(name, kind, help)
	p.Sample(value)
}

// Sample adds a value to the metric last started.
func (p *Page) Sample(value float64, labels ...Label) { p.sample("", value, labels...) }

func (p *Page) sample(suffix string, value float64, labels ...Label) {
	series := p.family + suffix
	if len(labels) > 0 {
		escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)
		pairs := make([]string, len(labels))
		for i, label := range labels {
			pairs[i] = label.Name + `="` + escape.Replace(label.Value) + `"`
		}
		series += "{" + strings.Join(pairs, ",") + "}"
	}
	fmt.Fprintln(p, series, formatValue(value))
}

func formatValue(v float64) string { return strconv.FormatFloat(v, 'f', -1, 64) }

// Bool returns 1 for true and 0 for false.
func Bool(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

// A Histogram counts durations. It is safe for concurrent use.
type Histogram struct {
	bounds []time.Duration
	counts []atomic.Uint64 // one more than bounds
	sum    atomic.Int64
}

// NewHistogram returns a histogram with the given rising upper bounds.
func NewHistogram(bounds ...time.Duration) *Histogram {
	return &Histogram{bounds: bounds, counts: make([]atomic.Uint64, len(bounds)+1)}
}

// Observe counts one duration.
func (h *Histogram) Observe(d time.Duration) {
	i, _ := slices.BinarySearch(h.bounds, d)
	h.counts[i].Add(1)
	h.sum.Add(int64(d))
}

// Histogram adds a whole histogram, in seconds.
func (p *Page) Histogram(name, help string, h *Histogram) {
	p.Family(name, histogram, help)
	var total uint64
	for i := range h.counts {
		total += h.counts[i].Load()
		bound := "+Inf"
		if i < len(h.bounds) {
			bound = formatValue(h.bounds[i].Seconds())
		}
		p.sample("_bucket", float64(total), Label{"le", bound})
	}
	p.sample("_sum", time.Duration(h.sum.Load()).Seconds())
	p.sample("_count", float64(total))
}
