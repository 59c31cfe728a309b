//go:build bench

package fleet_test

import (
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// BenchmarkFleet times the whole command on 5,000 checked clients in a real Consul's catalog.
func BenchmarkFleet(b *testing.B) {
	const nodes, rounds, promised = 5000, 7, 2 * time.Second
	consul := rig.StartConsul(b, rig.ConsulOptions{ACL: true})
	catalog{consul}.addClients(b, nodes)
	rig.Equal(b, len(survey(b, consul.Address).Nodes), nodes)
	var times []time.Duration
	for range rounds {
		start := time.Now()
		fleet(b, consul.Address, "").Must(b)
		times = append(times, time.Since(start))
	}
	slices.Sort(times)
	median := times[rounds/2]
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(median.Seconds(), "median-s")
	b.ReportMetric(times[rounds-1].Seconds(), "slowest-s")
	if median > promised {
		b.Errorf("the median is %s, which is more than %s", median, promised)
	}
}
