//go:build bench

// Package bench_test measures each program beside its alternative, in one run
// against real Nomad. docs/performance.md has the figures and the method.
package bench_test

import (
	"os/exec"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

func median(samples []float64) float64 {
	slices.Sort(samples)
	return samples[len(samples)/2]
}

// A contender is one side of a comparison. Each call of sample measures it once.
type contender struct {
	name   string
	sample func() float64
}

// compare samples the contenders in turn, so that a change in the machine's speed affects
// all alike. It reports each one's median, and the ratio of the first contender's to each
// other's.
func compare(b *testing.B, unit string, rounds int, contenders ...contender) {
	samples := make([][]float64, len(contenders))
	for round := range rounds + 1 {
		for i, c := range contenders {
			if value := c.sample(); round > 0 { // round 0 only warms the caches
				samples[i] = append(samples[i], value)
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for i, c := range contenders {
		b.ReportMetric(median(samples[i]), c.name+"-"+unit)
		if i > 0 {
			b.ReportMetric(median(samples[0])/median(samples[i]), "x-"+c.name)
		}
	}
}

// runTime times a whole process, from fork to exit, in milliseconds.
func runTime(b *testing.B, name string, command func() rig.Cmd) contender {
	return contender{name, func() float64 {
		c := command()
		cmd := exec.Command(c.Args[0], c.Args[1:]...)
		cmd.Dir, cmd.Env = c.Dir, []string{"CHECKPOINT_DISABLE=1"}
		start := time.Now()
		if err := cmd.Run(); err != nil {
			b.Fatalf("%q: %v\n%s", c.Args, err, command().Run(b).Output())
		}
		return float64(time.Since(start)) / float64(time.Millisecond)
	}}
}

func always(c rig.Cmd) func() rig.Cmd { return func() rig.Cmd { return c } }

// rate runs eight workers for two seconds, and returns their successes a second.
// newWorker returns the work to repeat, and what to do at the end.
func rate(b *testing.B, name string, newWorker func() (work func() error, done func())) contender {
	return contender{name, func() float64 {
		var count atomic.Int64
		var workers sync.WaitGroup
		start := time.Now()
		for range 8 {
			workers.Go(func() {
				work, done := newWorker()
				defer done()
				for time.Since(start) < 2*time.Second {
					if err := work(); err != nil {
						b.Errorf("%s: %v", name, err)
						return
					}
					count.Add(1)
				}
			})
		}
		workers.Wait()
		return float64(count.Load()) / time.Since(start).Seconds()
	}}
}
