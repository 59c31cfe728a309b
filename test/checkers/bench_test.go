//go:build bench

package checkers_test

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/probe/heartbeat"
	"github.com/healthcert/healthcert/test/rig"
)

// BenchmarkKilledAgentLeavesDNS measures the time from kill -9 of the agent to an empty
// DNS answer, with the checker consul as bootstrap sets it up.
func BenchmarkKilledAgentLeavesDNS(b *testing.B) {
	const target, kills = 1500 * time.Millisecond, 20
	consul := rig.StartConsul(b, rig.ConsulOptions{NoScripts: true})
	nomad := rig.StartNomad(b, rig.NomadOptions{Consul: consul})
	newCheckedNode(b, nomad, "", "--checker", "consul").startDaemon(b, "heartbeat")

	var total, worst time.Duration
	for range kills * b.N {
		rig.Eventually(b, "the agent is in DNS", rig.All(consul.Passing(7), consul.Resolves("nomad", nomad.HTTP, nomad.RPC, nomad.Serf)))
		time.Sleep(rand.N(heartbeat.DefaultInterval)) // kill at a random point between two heartbeats
		start := time.Now()
		nomad.Kill()
		for consul.Resolves("nomad")() != nil && time.Since(start) < rig.Patience {
			time.Sleep(10 * time.Millisecond)
		}
		took := time.Since(start)
		total, worst = total+took, max(worst, took)
		nomad.Start(b)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(total.Seconds()/float64(kills*b.N), "mean-s")
	b.ReportMetric(worst.Seconds(), "worst-s")
	if worst > target {
		b.Errorf("the slowest took %s, and the target is %s", worst, target)
	}
}
