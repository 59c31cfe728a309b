package renew

import (
	"crypto/x509"
	"errors"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestNothingDueMeansNoCallNoWriteAndNoHook(t *testing.T) {
	f := newFixture(t)
	f.OnRenew = []string{"sh", "-c", `echo ran >> "$HEALTHCERT_DIR/runs"`}
	rig.Equal(t, f.Status().State, Missing)
	f.once(true)
	before := rig.Snapshot(t, f.Dir)
	f.once(false)
	rig.Equal(t, rig.Snapshot(t, f.Dir), before)
	rig.Equal(t, f.ca.count(), 1)

	rig.Must(t, f.Issue(t.Context()))
	rig.Equal(t, rig.Read(t, f.path("runs")), "ran\nran\n")
}

func TestAChangeMakesRenewalDueAtOnce(t *testing.T) {
	deny := func(f *fixture, cert *x509.Certificate) {
		rig.Must(f.t, revocation.Deny(f.t.Context(), f.DenyFile, revocation.EntryOf(cert)))
	}
	for name, change := range map[string]func(*fixture){
		"node": func(f *fixture) {
			f.Profile.Name, f.ca.signer = rig.Name(f.t, "node-2", policy.Health), f.root.Delegate(f.t, "node-2")
		},
		"role":        func(f *fixture) { f.Profile.Name = rig.Name(f.t, "node-1", policy.Metrics) },
		"shorter ttl": func(f *fixture) { f.Profile.TTL = time.Hour },
		"issuer":      func(f *fixture) { f.ca.id = "second" },
		"group":       func(f *fixture) { f.Group = strconv.Itoa(os.Getegid()) },
		"added root": func(f *fixture) {
			rig.Write(f.t, f.CAFile, rig.Read(f.t, f.CAFile)+rig.Read(f.t, rig.NewCA(f.t).CertFile))
		},
		"another CA": func(f *fixture) {
			f.ca.signer = rig.NewCA(f.t)
			f.CAFile = f.ca.signer.CertFile
		},
		"revoked leaf": func(f *fixture) { deny(f, rig.LoadIdentity(f.t, f.Dir).Leaf()) },
		"revoked delegate": func(f *fixture) {
			deny(f, f.ca.signer.Leaf())
			_, err := f.Once(f.t.Context())
			rig.Fails(f.t, err, "healthcert delegate", "deny list", "nothing was written")
			f.ca.signer = f.root.Delegate(f.t, "node-1")
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.once(true)
			change(f)
			f.once(true)
			f.once(false)
			rig.Equal(t, rig.Read(t, f.path("ca.pem")), rig.Read(t, f.CAFile))
		})
	}
}

func TestDamageIsRepaired(t *testing.T) {
	for how, damage := range map[string]func(t *testing.T, path string){
		"link deleted": func(t *testing.T, path string) { rig.Must(t, os.Remove(path)) },
		"emptied":      func(t *testing.T, path string) { rig.Must(t, os.Truncate(path, 0)) },
		"cut short":    func(t *testing.T, path string) { rig.Must(t, os.Truncate(path, 50)) },
		"one byte changed": func(t *testing.T, path string) {
			data := []byte(rig.Read(t, path))
			data[min(len(data)-30, 110)] ^= 1
			rig.Must(t, os.WriteFile(path, data, 0))
		},
		"replaced by a copy": func(t *testing.T, path string) { rig.Write(t, path, rig.Read(t, path)) },
		"opened to everyone": func(t *testing.T, path string) { rig.Must(t, os.Chmod(path, 0o666)) },
	} {
		for _, name := range []string{"cert.pem", "key.pem", "ca.pem", "combined.pem"} {
			t.Run(name+" "+how, func(t *testing.T) {
				t.Parallel()
				f := newFixture(t)
				f.once(true)
				damage(t, f.path(name))
				rig.Equal(t, f.Status().State, Invalid)
				f.once(true)
				f.once(false)
			})
		}
	}
	for _, name := range []string{".", "current", "current/key.pem", "current/meta.json"} {
		f := newFixture(t)
		f.once(true)
		rig.Must(t, os.RemoveAll(f.path(name)))
		f.once(true)
	}
}

func TestADirectoryCopiedWithoutItsSymlinksIsRepaired(t *testing.T) {
	f := newFixture(t)
	f.once(true)
	rig.Command("cp", "-RL", f.Dir, f.Dir+"-copy").Must(t)
	f.Dir += "-copy"
	f.once(true)
	f.once(false)
}

func TestSomeoneElsesFilesAreNotReplaced(t *testing.T) {
	for _, name := range []string{"key.pem", "current/data", "status.json"} {
		f := newFixture(t)
		rig.Write(t, f.path("notes.txt"), "may stay")
		rig.Write(t, f.path(name), "the operator's")
		before := rig.Snapshot(t, f.Dir)
		for range 2 {
			rig.Fails(t, f.Issue(t.Context()), "was not written by healthcert")
		}
		rig.Equal(t, rig.Snapshot(t, f.Dir), before)
		top, _, _ := strings.Cut(name, "/")
		rig.Must(t, os.RemoveAll(f.path(top)))
		f.once(true)
	}
}

func TestABadCertificateFromTheCAChangesNothing(t *testing.T) {
	for want, misbehave := range map[string]func(*fixture){
		"is for another key": func(f *fixture) { f.ca.tweak = func(c *x509.Certificate) { c.PublicKey = f.root.Key.Public() } },
		"/metrics, not":      func(f *fixture) { f.ca.tweak = func(c *x509.Certificate) { c.URIs[0].Path = "/metrics" } },
		"clientAuth and the healthcert OID, not the healthcert OID alone; nothing was written. Mend it": func(f *fixture) {
			f.ca.tweak = func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }
		},
		"Compare this node's clock":  func(f *fixture) { f.ca.tweak = func(c *x509.Certificate) { c.NotBefore = now().Add(time.Hour) } },
		"The issuer's CA must be in": func(f *fixture) { f.ca.signer = rig.NewCA(f.t) },
		"the CA is down":             func(f *fixture) { f.ca.err = errors.New("the CA is down") },
		"holds no certificate":       func(f *fixture) { f.CAFile = rig.Write(f.t, f.CAFile+".new", "") },
	} {
		t.Run(want, func(t *testing.T) {
			f := newFixture(t)
			f.once(true)
			good, before := f.ca.signer, rig.Snapshot(t, f.path("current")+"/")
			misbehave(f)
			rig.Fails(t, f.Issue(t.Context()), `identity "consul": `, want)
			rig.Equal(t, rig.Snapshot(t, f.path("current")+"/"), before)
			s := f.Status()
			rig.Equal(t, s.State, Valid)
			rig.Contains(t, s.LastError, want)

			f.ca.signer, f.ca.tweak, f.ca.err, f.CAFile = good, nil, nil, f.root.CertFile
			rig.Must(t, f.Issue(t.Context()))
			rig.Equal(t, f.Status().LastError, "")
			rig.Equal(t, f.Status().Failures, 1)
		})
	}
}

func TestReuseKeyStopsAtRevocation(t *testing.T) {
	f := newFixture(t)
	renewKeepsKey := func() bool {
		before := rig.Read(t, f.path("key.pem"))
		rig.Must(t, f.Issue(t.Context()))
		return rig.Read(t, f.path("key.pem")) == before
	}
	f.once(true)
	rig.Equal(t, renewKeepsKey(), false)
	f.ReuseKey = true
	rig.Equal(t, renewKeepsKey(), true)
	rig.Write(t, f.DenyFile, f.Status().Serial)
	rig.Equal(t, renewKeepsKey(), false)
	rig.Equal(t, renewKeepsKey(), true)

	earlier := f.Status().Serial
	rig.Equal(t, renewKeepsKey(), true)
	key := rig.Read(t, f.path("key.pem"))
	rig.Write(t, f.DenyFile, earlier)
	f.once(true)
	rig.Equal(t, rig.Read(t, f.path("key.pem")) == key, false)
	f.once(false)
	rig.Equal(t, renewKeepsKey(), true)

	rig.Write(t, f.DenyFile, "unreadable, so it might list this one")
	rig.Equal(t, renewKeepsKey(), false)
	rig.Contains(t, f.Status().Warnings[0], "deny list")
}

func TestConcurrentCallsIssueOneCertificate(t *testing.T) {
	f := newFixture(t)
	var passes sync.WaitGroup
	for range 8 {
		passes.Go(func() {
			if _, err := f.Once(t.Context()); err != nil {
				t.Error(err)
			}
		})
	}
	passes.Wait()
	rig.Equal(t, f.ca.count(), 1)
}

func TestAnUnknownGroupFailsBeforeTheCAIsAsked(t *testing.T) {
	f := newFixture(t)
	f.Group = "no-such-group"
	rig.Fails(t, f.Issue(t.Context()), `group "no-such-group"`)
	rig.Equal(t, f.ca.count(), 0)
	rig.Contains(t, f.Status().LastError, "no-such-group") // kept in memory, for there is no directory
}
