// Package renewal_test runs the renewer as a process: under load, under
// kill -9, on bad disks, and through a rotation of the agent CA.
package renewal_test

import (
	"context"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/probe"
	"github.com/healthcert/healthcert/test/rig"
)

// A load checks through the gate, and reads the identity as other checkers do,
// until it is stopped. Any failure fails the test.
type load struct {
	checks atomic.Int64
	stop   func()
}

func startLoad(t *testing.T, n *rig.Node, pause time.Duration) *load {
	target, err := probe.ParseTarget("gate://" + n.GateAddress)
	rig.Must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	l := &load{stop: func() { cancel(); running.Wait() }}
	t.Cleanup(l.stop)
	running.Go(func() {
		for ctx.Err() == nil {
			checker := probe.Checker{Target: target, Credentials: probe.IdentityDir(n.Identity), Timeout: rig.Patience}
			if result := checker.Check(); result.Outcome != probe.Healthy {
				t.Errorf("check %d: %s", l.checks.Load(), result)
				return
			}
			generation, err := filepath.EvalSymlinks(filepath.Join(n.Identity, "current"))
			if err == nil {
				_, err = pemfile.ReadPair(filepath.Join(generation, "cert.pem"), filepath.Join(generation, "key.pem"))
			}
			if err != nil {
				t.Error(err)
				return
			}
			l.checks.Add(1)
			time.Sleep(pause)
		}
	})
	return l
}

// awaitChecks waits for that many more checks, so that the current state is really tested.
func (l *load) awaitChecks(t *testing.T, checks int64) {
	t.Helper()
	goal := l.checks.Load() + checks
	rig.Eventually(t, "more checks", func() error {
		if t.Failed() {
			t.FailNow()
		}
		return atLeast("checks", int(l.checks.Load()), int(goal))
	})
}

func atLeast(what string, got, want int) error {
	if got < want {
		return fmt.Errorf("%d %s of %d", got, what, want)
	}
	return nil
}

func issuedCount(renewer *rig.Process) int { return strings.Count(renewer.Log(), "msg=issued") }

func awaitIssued(t *testing.T, renewer *rig.Process, count int) {
	t.Helper()
	for next := issuedCount(renewer) + 1; next <= count && !t.Failed(); next++ {
		renewer.Await(t, "a renewal", func() error { return atLeast("certificates", issuedCount(renewer), next) })
	}
}

func generations(t *testing.T, dir string) int {
	found, err := filepath.Glob(filepath.Join(dir, "gen-*"))
	rig.Must(t, err)
	return len(found)
}

// startFastRenewal starts a node whose renewer keeps replacing a five-second certificate.
func startFastRenewal(t *testing.T) (*rig.Node, *rig.Process) {
	n := rig.StartNode(t, rig.NomadOptions{})
	n.SetIdentity(t, `ttl = "5s"`)
	renewer := n.Healthcert(t, "renew").Start(t)
	awaitIssued(t, renewer, 1)
	return n, renewer
}

func TestRotationsUnderLoad(t *testing.T) {
	t.Parallel()
	n, renewer := startFastRenewal(t)
	l := startLoad(t, n, 0)
	awaitIssued(t, renewer, 11)
	l.awaitChecks(t, 1)
	l.stop()
	t.Logf("%d checks over 10 rotations", l.checks.Load())
	rig.Equal(t, renewer.Stop(t), 0)
	rig.Equal(t, generations(t, n.Identity), 2)
	rig.Lacks(t, renewer.Log(), "level=ERROR")
}

// TestAgentCARotation follows the page, but reloads Nomad late: after each step the checks first go on for a while.
func TestAgentCARotation(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	published := filepath.Join(n.Dir, "published.crl") // in the place of Consul's KV, which test/threats uses
	oldCRL := pem.EncodeToMemory(&pem.Block{Type: "X509 CRL", Bytes: n.Nomad.CA.CRL(t, 7)})
	rig.Write(t, published, oldCRL)
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "haproxy", "--crl", published).Must(t) // it needs no Consul
	n.ReloadNothing(t)
	n.StartGate(t)
	nomad, old, next := n.Nomad, n.Nomad.CA, rig.NomadCA(t)
	oldIdentity := rig.LoadIdentity(t, n.Identity)
	oldIdentity = rig.Save(t, oldIdentity.Pair)
	l := startLoad(t, n, 10*time.Millisecond)

	gateLoads := func(change func()) {
		before := strings.Count(n.Gate.Log(), "msg=serving")
		change()
		rig.Eventually(t, "the gate follows", func() error { return atLeast("loads", strings.Count(n.Gate.Log(), "msg=serving"), before+1) })
	}
	reloadLate := func() {
		l.awaitChecks(t, 20)
		reloads := strings.Count(nomad.Log(), "Reloading configuration")
		nomad.Signal(t, syscall.SIGHUP)
		rig.Eventually(t, "Nomad reloads", func() error {
			return atLeast("reloads", strings.Count(nomad.Log(), "Reloading configuration"), reloads+1)
		})
		l.awaitChecks(t, 20)
		n.Gate.Signal(t, syscall.SIGHUP) // in place of waiting for its next handshake
		l.awaitChecks(t, 20)
	}

	page, cert := rig.OpenPage(t, "ca-rotation.md", old), next.NomadCert(t, "server")
	page.Replacements = []string{
		"healthcert ", "healthcert --config " + n.Config + " ", "systemctl reload nomad\n", "", "/etc/nomad.d/tls", filepath.Dir(nomad.CAFile),
		"consul kv put healthcert/crl -", "cat >" + published, "consul kv put healthcert/crl @fleet.crl", "cp fleet.crl " + published,
		"old-ca.pem", old.CertFile, "new-ca.pem", next.CertFile, "new-ca-key.pem", next.KeyFile,
		"global-server-nomad.pem", cert.CertFile, "global-server-nomad-key.pem", cert.KeyFile,
	}

	gateLoads(func() { page.Command(t, "1. Trust both roots").Exits(t, 0, "the CA file changed") })
	reloadLate()

	page.Follow(t, "2. Issue from the new root")
	page.Command(t, "Install the new delegate").Exits(t, 0, "the delegate in", "issued")
	rig.Must(t, os.RemoveAll(filepath.Join(page.Dir, "node-1-new")))
	reloadLate()

	gateLoads(func() { page.Follow(t, "3. Give the agent a new certificate") })
	l.awaitChecks(t, 20)

	// Nomad has not been reloaded yet, so it still serves under the root being removed.
	withOld := rig.Program(t, "healthprobe", "check", "--ca-file", next.CertFile, "--cert-file", oldIdentity.CertFile, "--key-file", oldIdentity.KeyFile, "gate://"+n.GateAddress)
	withOld.Exits(t, 0)
	gateLoads(func() { page.Command(t, "4. Remove the old root").Exits(t, 0, "the CA file changed") })
	rig.Eventually(t, "the gate falls back", n.Gate.Logged("reload Nomad"))
	reloadLate()
	rig.Eventually(t, "the gate moves on", n.Gate.Logged("work with the agent"))

	l.stop()
	withOld.Exits(t, 1, "refused our certificate")
	rig.Equal(t, rig.Read(t, filepath.Join(n.Identity, "ca.pem")), rig.Read(t, next.CertFile))
	n.Healthcert(t, "verify").Exits(t, 1, "a CA that the gate still trusts", "--new")
	rig.Write(t, filepath.Join(page.Dir, "fleet.crl"), oldCRL)
	page.Follow(t, "Start its CRL")
	n.Healthcert(t, "renew", "--once").Must(t)
	page.Follow(t, "Check the node", "Retire the old CRL")
	n.Healthcert(t, "renew", "--once").Must(t)
	page.Command(t, "Check the node").Exits(t, 0, "This node is well")
	n.Healthcert(t, "verify", "--all").Exits(t, 0, "it has CRL number 1")
}

func TestRevocation(t *testing.T) {
	t.Parallel()
	n := rig.StartNode(t, rig.NomadOptions{})
	stolen := rig.Save(t, rig.LoadIdentity(t, n.Identity).Pair)
	thief := rig.Program(t, "healthprobe", "check", "--ca-file", n.Nomad.CAFile, "--cert-file", stolen.CertFile, "--key-file", stolen.KeyFile, "gate://"+n.GateAddress)
	for range 2 { // the theft is noticed only after renewals
		n.Healthcert(t, "issue").Must(t)
	}
	thief.Exits(t, 0)
	rig.Equal(t, strings.Count(n.Healthcert(t, "revoke", "consul").Must(t), "denied "), 3)
	rig.Within(t, 2*time.Second, "the gate refuses the leaf", thief.ExitsWith(t, 1))
	n.Probe(t).Exits(t, 0)

	// With reuse_key, the thief of an earlier certificate has the key of the current one.
	n.SetIdentity(t, "reuse_key = true")
	earlier := rig.LoadIdentity(t, n.Identity).Leaf()
	n.Healthcert(t, "issue").Must(t)
	n.Healthcert(t, "revoke", "--serial", earlier.SerialNumber.Text(16)).Must(t)
	rig.Within(t, 2*time.Second, "the gate refuses the key", n.Probe(t).ExitsWith(t, 1))
	n.Healthcert(t, "renew", "--once").Must(t)
	n.Probe(t).Exits(t, 0)

	n.Healthcert(t, "revoke", "--serial", n.Nomad.CA.Leaf().SerialNumber.Text(16)).Exits(t, 1, "serial of a root")
	n.Healthcert(t, "revoke", "--serial", stolen.Chain[1].SerialNumber.Text(16)).Must(t)
	rig.Within(t, 2*time.Second, "the gate refuses everything under the delegate", n.Probe(t).ExitsWith(t, 1))
	n.Healthcert(t, "status").Exits(t, 1, "invalid", "revoked")
	n.Healthcert(t, "renew", "--once").Exits(t, 1, "deny list", "healthcert delegate")
	n.Healthcert(t, "bootstrap", "--ca-key", n.Nomad.CA.KeyFile).Exits(t, 0, "the delegate in")
	n.Probe(t).Exits(t, 0)

	denied := filepath.Join(n.StateDir, "denied")
	live := rig.Read(t, denied)
	rig.Write(t, denied, "01 2020-01-01T00:00:00Z\n"+live)
	n.Healthcert(t, "renew", "--once").Must(t)
	rig.Equal(t, rig.Read(t, denied), live)
}
