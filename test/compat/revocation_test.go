package compat_test

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestStoredCRLsStayInForce(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.SecondRelease, rig.StartNomad(t, rig.NomadOptions{}))
	ca, crl := n.Nomad.CA, filepath.Join(rig.Dir(t), "fleet.crl")
	revokeDelegate := func(dir string, flags ...string) {
		t.Helper()
		args := []string{"revoke", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--crl", crl}
		args = append(args, "--cert", filepath.Join(dir, "cert.pem"))
		n.program("healthcert", append(args, flags...)...).Must(t)
	}
	first, second := newDelegate(t, n.release, ca, "lb-1"), newDelegate(t, n.release, ca, "lb-2")
	lb1, lb2 := identityUnder(t, first, "lb-1"), identityUnder(t, second, "lb-2")
	revokeDelegate(first, "--new")
	n.setUp(t, "--ca-key", ca.KeyFile, "--checker", "http", "--relay-listen", rig.Addr(t),
		"--crl", crl, "--allow", "health=lb-1", "--allow", "health=lb-2")
	n.healthcert("renew", "--once").Must(t)
	own := rig.LoadIdentity(t, n.Identity)

	// With the source away, only the release's copy says that lb-1 is revoked.
	rig.Must(t, os.Rename(crl, crl+".away"))
	defer rig.Throughout(t, "lb-1 is never admitted", func() error {
		if n.admits(lb1)() == nil {
			return errors.New("it is")
		}
		return nil
	})()
	n.upgrade(t)
	n.startGate(t) // before the migration
	rig.Must(t, rig.All(n.refuses(lb1, own), n.refuses(lb2, own))())
	rig.Contains(t, n.running[0].Log(), "renew --once")
	n.healthcert("verify").Exits(t, 1, "have not been migrated")
	n.stop(t)

	// The release's gate may go on running beside today's renewer, which migrates before it says that it is ready.
	n.startUnit(t, n.release.Program(t, "healthgate", "--config", n.Config))
	n.startUnit(t, n.healthcert("renew"))
	n.running[0].Signal(t, syscall.SIGHUP)
	rig.Must(t, n.refuses(lb1, lb2)())
	n.healthcert("verify").Exits(t, 1, "gets no new revocation")
	n.stop(t)
	n.startGate(t)
	rig.Must(t, n.refuses(lb1, lb2)())
	n.stop(t)
	n.start(t)
	n.awaitVerify(t)
	rig.Contains(t, rig.Read(t, filepath.Join(n.Identity, "crl-number")), "1")

	// Today's program adds to the release's CRL, and the node still has that file as its source.
	rig.Must(t, os.Rename(crl+".away", crl))
	n.upAgain(t)
	revokeDelegate(second)
	n.stop(t)
	n.start(t)
	n.await(t, "the gate refuses lb-2 too", rig.All(n.refuses(lb1, own), n.refuses(lb2, own)))
}

func TestCRLsThatAPurgeLeftAreMigratedBySetUp(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.SecondRelease, rig.StartNomad(t, rig.NomadOptions{}))
	ca := n.Nomad.CA
	lb1, lb2 := identityUnder(t, newDelegate(t, n.release, ca, "lb-1"), "lb-1"), identityUnder(t, newDelegate(t, n.release, ca, "lb-2"), "lb-2")
	flags := []string{"--node-ca", "--checker", "haproxy", "--allow", "health=lb-1", "--allow", "health=lb-2"}
	n.setUp(t, append(flags, "--crl", rig.Write(t, n.file("fleet.crl"), ca.CRL(t, 1, rig.Cert{Pair: pemfile.Pair{Chain: lb1.Chain[1:]}})))...)
	n.purge(t)
	n.upgrade(t)
	n.setUp(t, flags...)
	n.startGate(t)
	rig.Must(t, n.refuses(lb1, lb2)())
}

func TestTheDenyListOutlivesAPurge(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	eachRelease(t, func(t *testing.T, release rig.Release) {
		n := newNode(t, release, agent)
		n.setUp(t, "--ca-key", agent.CA.KeyFile, "--checker", "blackbox")
		n.revokeIdentity(t)
		n.upgrade(t)
		n.purge(t)
		n.bootstrap(t, "--ca-key", agent.CA.KeyFile, "--checker", "http", "--relay-listen", rig.Addr(t))
		n.startGate(t)
		n.obeysDenyList(t)
	})
}

// A theft may be older than the last renewal, so "revoke NAME" also denies the identity's earlier certificates.
func TestRevokeReachesTheReleasesEarlierCertificates(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	eachRelease(t, func(t *testing.T, release rig.Release) {
		n := newNode(t, release, agent)
		n.setUp(t, "--ca-key", agent.CA.KeyFile, "--checker", "haproxy")
		earlier := rig.LoadIdentity(t, n.Identity)
		n.healthcert("issue").Must(t)

		n.upgrade(t)
		n.startGate(t)
		rig.Must(t, n.admits(earlier)())
		n.revokeIdentity(t)
		n.await(t, "the gate refuses the earlier certificate", n.refuses(earlier, rig.LoadIdentity(t, n.Identity)))
	})
}
