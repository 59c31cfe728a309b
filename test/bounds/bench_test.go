//go:build bench

package bounds_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// cpuSeconds returns the processor time that a running process has used.
func cpuSeconds(b *testing.B, p *rig.Process) float64 {
	_, afterName, _ := strings.Cut(rig.Read(b, fmt.Sprintf("/proc/%d/stat", p.Pid())), ") ")
	var user, system float64
	_, err := fmt.Sscan(strings.Join(strings.Fields(afterName)[11:13], " "), &user, &system)
	rig.Must(b, err)
	return (user + system) / 100
}

func BenchmarkCallersThatDoNotRead(b *testing.B) {
	for b.Loop() {
		n := issuedNode(b)
		n.startLargeAgent()
		n.StartGate(b)
		scraper := n.ca.Identity(b, rig.Name(b, "prometheus", policy.Metrics))
		for range 64 {
			n.askWithoutReading(scraper)
		}
		b.ReportMetric(n.Gate.PeakMiB(b), "peak-MiB")
		start := time.Now()
		n.Gate.Signal(b, syscall.SIGTERM)
		rig.Equal(b, n.Gate.Wait(b), 0)
		b.ReportMetric(time.Since(start).Seconds(), "s-to-stop")
	}
}

func BenchmarkFullDenyList(b *testing.B) {
	var serials strings.Builder
	for i := range 250000 {
		fmt.Fprintf(&serials, "7f%038x 2099-01-01T00:00:00Z\n", i)
	}
	for name, text := range map[string]string{"newlines": strings.Repeat("\n", int(readfile.MaxDenyList)-5), "serials": serials.String()} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				n := issuedNode(b)
				denied := rig.Write(b, n.path("state/denied"), text)
				n.StartGate(b)
				b.ReportMetric(cpuSeconds(b, n.Gate), "cpu-s-to-start")
				rig.Write(b, denied, text+"oops\n")
				n.Gate.Await(b, "the bad line is reported", n.Gate.Logged("is not a serial number"))
				time.Sleep(3 * time.Second) // a file that has just been written is read again
				before := cpuSeconds(b, n.Gate)
				time.Sleep(10 * time.Second)
				b.ReportMetric((cpuSeconds(b, n.Gate)-before)*10, "%cpu-while-broken")
				b.ReportMetric(n.Gate.PeakMiB(b), "peak-MiB")
				n.Gate.Kill()
			}
		})
	}
}

func BenchmarkStatusWithALongAllowList(b *testing.B) {
	n := issuedNode(b)
	n.allowMany(50000)
	for b.Loop() {
		n.run("status").Must(b)
	}
}
