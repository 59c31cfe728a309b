//go:build bench

package revocation_test

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"math/big"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync/atomic"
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
			files, err := filepath.Glob(filepath.Join(n.StateDir, ".crl", "*.revoked"))
			rig.Must(b, err)
			rig.Must(b, os.Remove(files[0])) // so that every entry is new
			timed("renew-ms", func() { n.Healthcert(b, "renew", "--once").Exits(b, 0, "stored new revocations") })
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

// BenchmarkHostileSources has 16 sources each send the largest and costliest CRL that
// they can, again and again with new entries, and reports the peak memory of the renewer and the gate.
func BenchmarkHostileSources(b *testing.B) {
	const sources, rounds, entries = 16, 3, 700_000
	n := rig.NewNode(b, rig.NewNomad(b, rig.NomadOptions{}))
	ca := n.Nomad.CA
	forger := rig.NewCA(b)
	forgersName := *forger.Leaf()
	forgersName.RawSubject = nil
	forgersName.Subject.ExtraNames = slices.Repeat([]pkix.AttributeTypeAndValue{{Type: []int{2, 5}, Value: ""}}, 1_700_000)
	forged, err := x509.CreateRevocationList(rand.Reader, &x509.RevocationList{Number: big.NewInt(1)}, &forgersName, forger.Key)
	rig.Must(b, err)

	var answer atomic.Pointer[[]byte]
	var served atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(*answer.Load())
		served.Add(1)
	}))
	defer server.Close()
	answer.Store(new(ca.CRL(b, 1)))
	flags := []string{"--node-ca", "--checker", "blackbox"}
	for i := range sources {
		flags = append(flags, "--crl", fmt.Sprint(server.URL, "/", i))
	}
	n.Bootstrap(b, flags...).Must(b)
	rig.Edit(b, n.Config, "revocation {", "revocation {\ninterval = \"1s\"")
	n.StartGate(b)
	renewer := n.Healthcert(b, "renew").Start(b)
	send := func(data []byte) {
		if len(data) > 16<<20 {
			b.Fatalf("%d bytes would be refused for their size alone", len(data))
		}
		answer.Store(&data)
		goal := served.Load() + 3*sources
		rig.Within(b, 10*time.Minute, "the renewer has fetched it", func() error {
			if served.Load() < goal {
				return errors.New("not yet")
			}
			return nil
		})
	}
	send(forged)
	b.ReportMetric(renewer.PeakMiB(b), "forged-renewer-MiB")
	for round := range rounds {
		list := &x509.RevocationList{Number: big.NewInt(int64(2 + round))}
		for i := range entries {
			entry := x509.RevocationListEntry{SerialNumber: big.NewInt(int64(round*entries + i)), RevocationTime: time.Now()}
			list.RevokedCertificateEntries = append(list.RevokedCertificateEntries, entry)
		}
		send(ca.SignCRL(b, list))
		b.ReportMetric(renewer.PeakMiB(b), fmt.Sprintf("round-%d-renewer-MiB", round+1))
	}
	rig.Contains(b, n.Gate.Log(), "on_crls=500000")
	b.ReportMetric(n.Gate.PeakMiB(b), "gate-MiB")
}
