//go:build bench

package bench_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func bootstrappedNode(b *testing.B) *rig.Node {
	n := rig.NewNode(b, rig.NewNomad(b, rig.NomadOptions{}))
	n.Bootstrap(b, "--ca-key", n.Nomad.CA.KeyFile).Must(b)
	return n
}

func BenchmarkIssue(b *testing.B) {
	n := bootstrappedNode(b)
	create := rig.Command(rig.Peer(b, "nomad"), "tls", "cert", "create", "-client", "-ca", n.Nomad.CA.CertFile, "-key", n.Nomad.CA.KeyFile)
	compare(b, "ms", 100,
		runTime(b, "healthcert", always(n.Healthcert(b, "issue"))),
		runTime(b, "nomad-tls", func() rig.Cmd { return create.In(b.TempDir()) }),
	)
}

// BenchmarkTenfold runs each input beside one a tenth of its size. The larger should cost
// at most ten times as much.
func BenchmarkTenfold(b *testing.B) {
	for name, c := range map[string]struct {
		size int
		grow func(n *rig.Node, size int)
	}{
		"identities": {100, func(n *rig.Node, size int) {
			config := rig.Read(b, n.Config)
			for i := range size - 1 {
				config += fmt.Sprintf("identity \"id-%d\" {}\n", i)
			}
			rig.Write(b, n.Config, config)
		}},
		"denied": {10_000, func(n *rig.Node, size int) {
			var list strings.Builder
			for i := range size {
				fmt.Fprintf(&list, "7f%038x 2099-01-01T00:00:00Z\n", i)
			}
			rig.Write(b, filepath.Join(n.StateDir, "denied"), list.String())
		}},
	} {
		b.Run(name, func(b *testing.B) {
			var times, renewers, gates []contender
			for _, size := range []int{c.size, c.size / 10} {
				n, label := bootstrappedNode(b), fmt.Sprint(size)
				c.grow(n, size)
				n.Healthcert(b, "issue").Must(b)
				n.StartGate(b)
				renewer := n.Healthcert(b, "renew").Start(b)
				times = append(times, runTime(b, label, always(n.Healthcert(b, "issue"))))
				renewers = append(renewers, contender{label, func() float64 { return renewer.PeakMiB(b) }})
				gates = append(gates, contender{label, func() float64 { return n.Gate.PeakMiB(b) }})
			}
			b.Run("issue", func(b *testing.B) { compare(b, "ms", 21, times...) })
			b.Run("renewer", func(b *testing.B) { compare(b, "peak-MiB", 1, renewers...) })
			b.Run("gate", func(b *testing.B) { compare(b, "peak-MiB", 1, gates...) })
		})
	}
}
