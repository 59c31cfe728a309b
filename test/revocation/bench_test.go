//go:build bench

package revocation_test

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"math/big"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// BenchmarkLargeCRL compares CRLs of 10,000 and 100,000 entries, in what it takes
// "revoke --crl" to add one, "renew --once" to store the result, and a gate to start with it.
func BenchmarkLargeCRL(b *testing.B) {
	const rounds = 7
	agent := rig.NewNomad(b, rig.NomadOptions{})
	measure := func(entries int) (costs map[string]float64) {
		list := &x509.RevocationList{Number: big.NewInt(1), ThisUpdate: time.Now(), NextUpdate: time.Now().Add(time.Hour)}
		for range entries {
			serial, err := rand.Int(rand.Reader, new(big.Int).Lsh(big.NewInt(1), 159))
			rig.Must(b, err)
			list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, x509.RevocationListEntry{SerialNumber: serial, RevocationTime: time.Now()})
		}
		n := rig.NewNode(b, agent)
		file := rig.Write(b, filepath.Join(n.Dir, "fleet.crl"), agent.CA.SignCRL(b, list))
		n.Bootstrap(b, "--node-ca", "--checker", "haproxy", "--crl", file).Must(b)
		samples := map[string][]float64{}
		timed := func(name string, work func()) {
			start := time.Now()
			work()
			samples[name] = append(samples[name], float64(time.Since(start).Microseconds())/1000)
		}
		for round := range rounds {
			revoke := rig.Program(b, "healthcert", "revoke", "--ca-cert", agent.CA.CertFile, "--ca-key", agent.CA.KeyFile, "--crl", file, "--serial", strconv.Itoa(round+1))
			timed("revoke-ms", func() { revoke.Must(b) })
			timed("renew-ms", func() { n.Healthcert(b, "renew", "--once").Exits(b, 0, "stored a new CRL") })
			timed("gate-start-ms", func() { n.StartGate(b) })
			rig.Contains(b, n.Gate.Log(), fmt.Sprint("on_crls=", entries+round+1))
			samples["gate-peak-MiB"] = append(samples["gate-peak-MiB"], n.Gate.PeakMiB(b))
			n.Gate.Kill()
		}
		costs = map[string]float64{}
		for name, values := range samples {
			slices.Sort(values)
			costs[name] = values[rounds/2]
		}
		return costs
	}
	small, large := measure(10_000), measure(100_000)
	for name := range small {
		b.ReportMetric(small[name], "10k-"+name)
		b.ReportMetric(large[name], "100k-"+name)
		if ratio := large[name] / small[name]; ratio > 10 {
			b.Errorf("%s: ten times the entries cost %.1f times as much", name, ratio)
		}
	}
}
