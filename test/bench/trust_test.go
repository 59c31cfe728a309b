//go:build bench

package bench_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// Each run writes a new directory, which is the slowest case for a build.
func BenchmarkTenfoldRoots(b *testing.B) {
	var times, peaks []contender
	for _, count := range []int{1500, 150} {
		var bundle strings.Builder
		for range count {
			bundle.WriteString(rig.Read(b, rig.NewCA(b).CertFile))
		}
		roots := rig.Write(b, filepath.Join(b.TempDir(), "roots.pem"), bundle.String())
		build := func(flags ...string) rig.Cmd {
			return rig.Program(b, "healthcert", append([]string{"trust", "--from", roots, "--out", b.TempDir()}, flags...)...)
		}
		times = append(times, runTime(b, fmt.Sprint(count), func() rig.Cmd { return build() }))
		peaks = append(peaks, contender{fmt.Sprint(count), func() float64 {
			watcher := build("--watch").Start(b) // --watch keeps it running, so that its peak memory can be read
			defer watcher.Kill()
			watcher.Await(b, "the first build", watcher.Logged("up to date"))
			return watcher.PeakMiB(b)
		}})
	}
	b.Run("time", func(b *testing.B) { compare(b, "ms", 21, times...) })
	b.Run("memory", func(b *testing.B) { compare(b, "peak-MiB", 3, peaks...) })
}
