package renew

import (
	"crypto/x509"
	"math/big"
	"os"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// revoke makes a CRL from signer list one certificate, in place of any earlier one.
func (f *fixture) revoke(signer, revoked rig.Cert) {
	f.IsRevoked = func(serial *big.Int, issuer *x509.Certificate) bool {
		return issuer.Equal(signer.Leaf()) && serial.Cmp(revoked.Leaf().SerialNumber) == 0
	}
}

func TestAKeyOnACRLIsNotReused(t *testing.T) {
	f := newFixture(t)
	f.ReuseKey = true
	f.once(true)
	getsNewKey := func() bool {
		before := rig.Read(t, f.path("key.pem"))
		_, err := f.Once(t.Context())
		rig.Must(t, err)
		f.once(false)
		return rig.Read(t, f.path("key.pem")) != before
	}
	f.revoke(f.root.Delegate(t, "node-2"), rig.LoadIdentity(t, f.Dir))
	rig.Equal(t, getsNewKey(), false)
	f.revoke(f.ca.signer, rig.LoadIdentity(t, f.Dir))
	rig.Equal(t, getsNewKey(), true)

	earlier := rig.LoadIdentity(t, f.Dir)
	rig.Must(t, f.Issue(t.Context()))
	f.revoke(f.ca.signer, earlier)
	rig.Equal(t, getsNewKey(), true)

	f.revoke(f.root, f.ca.signer)
	rig.Fails(t, f.Issue(t.Context()), "is on its CA's CRL")
	f.ca.signer = f.root.Delegate(t, "node-1")
	rig.Equal(t, getsNewKey(), true)
}

func TestANewIssuerGetsANewKey(t *testing.T) {
	f := newFixture(t)
	f.ReuseKey, f.ca.id = true, "first"
	f.once(true)
	key := rig.Read(t, f.path("key.pem"))
	rig.Must(t, f.Issue(t.Context()))
	rig.Equal(t, rig.Read(t, f.path("key.pem")) == key, true)
	f.ca.id = "second"
	f.once(true)
	rig.Equal(t, rig.Read(t, f.path("key.pem")) == key, false)
}

func TestAnIdentityCASignsButIsNotGivenToCheckers(t *testing.T) {
	f := newFixture(t)
	f.ca.signer = rig.NewCA(t)
	rig.Fails(t, f.Issue(t.Context()), "does not chain")
	f.IdentityCAFile = f.ca.signer.CertFile
	f.once(true)
	rig.Equal(t, rig.Read(t, f.path("ca.pem")), rig.Read(t, f.root.CertFile))

	identity := rig.Read(t, f.path("combined.pem"))
	rig.Must(t, os.Remove(f.IdentityCAFile))
	rig.Fails(t, f.Issue(t.Context()), "cannot read "+f.IdentityCAFile)
	rig.Equal(t, rig.Read(t, f.path("combined.pem")), identity)
}
