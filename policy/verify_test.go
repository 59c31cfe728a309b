package policy_test

import (
	"crypto/rand"
	"crypto/x509"
	"errors"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestVerifyAccepts(t *testing.T) {
	ca, name := rig.NewCA(t), rig.Name(t, "node-1", policy.Health)
	scope, err := delegate.RegionScope("global")
	rig.Must(t, err)
	region, err := delegate.New(ca.Pair, delegate.Request{Scope: scope}, time.Now())
	rig.Must(t, err)
	for kind, signer := range map[string]rig.Cert{
		"the CA itself":            ca,
		"the node's delegate":      ca.Delegate(t, "node-1"),
		"the region's delegate":    {Pair: region},
		"an intermediate, no EKU":  ca.Sign(t, pemfile.RootTemplate()).Delegate(t, "node-1"),
		"an intermediate, any EKU": ca.Sign(t, pemfile.RootTemplate(), func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageAny} }),
		"an upper-case constraint": ca.Sign(t, pemfile.RootTemplate(), func(c *x509.Certificate) { c.PermittedURIDomains = []string{"NODE-1.global.nomad"} }),
	} {
		t.Run(kind, func(t *testing.T) {
			v, err := policy.Verify(signer.Identity(t, name).Chain, ca.Pool(), time.Now())
			rig.Must(t, err)
			rig.Equal(t, v.Name, name)
			rig.Equal(t, v.Chain[len(v.Chain)-1], ca.Leaf())
		})
	}
}

func TestVerifyRefuses(t *testing.T) {
	ca := rig.NewCA(t)
	for _, impostor := range rig.Impostors(t, ca, "node-1") {
		t.Run(impostor.Name, func(t *testing.T) {
			_, err := policy.Verify(impostor.Cert.Chain, ca.Pool(), time.Now())
			rig.Fails(t, err, impostor.Why)
			if !errors.Is(err, policy.ErrUntrusted) && !errors.Is(err, policy.ErrValidity) && !errors.Is(err, policy.ErrProfile) {
				t.Errorf("%v wraps none of the package's errors", err)
			}
		})
	}
	_, err := policy.Verify(nil, ca.Pool(), time.Now())
	rig.Fails(t, err, "there is no certificate")
	_, err = policy.Verify(ca.Identity(t, rig.Name(t, "a", policy.Health)).Chain, nil, time.Now())
	rig.Fails(t, err, "no root is trusted")
	_, err = policy.Verify([]*x509.Certificate{nil}, ca.Pool(), time.Now())
	rig.Fails(t, err, "is nil")
}

func TestCheckNamesAFieldThatIsNotSet(t *testing.T) {
	ca, name := rig.NewCA(t), rig.Name(t, "a", policy.Health)
	id := ca.Identity(t, name)
	check := func(p policy.Profile) error {
		_, err := p.Check(id.Chain, id.Key.Public(), ca.Pool(), time.Now())
		return err
	}
	rig.Must(t, check(policy.Profile{Name: name, TTL: time.Hour}))
	rig.Fails(t, check(policy.Profile{TTL: time.Hour}), "Profile.Name")
	rig.Fails(t, check(policy.Profile{Name: name}), "Profile.TTL")
}

func TestADelegateCannotSignForASubdomainOfItsNode(t *testing.T) {
	ca := rig.NewCA(t)
	d := ca.Delegate(t, "a")
	_, err := policy.Verify(d.Identity(t, rig.Name(t, "a", policy.Metrics)).Chain, ca.Pool(), time.Now())
	rig.Must(t, err)
	_, err = policy.Verify(d.Identity(t, rig.Name(t, "b.a", policy.Metrics)).Chain, ca.Pool(), time.Now())
	rig.Fails(t, err, "may name only a.global.nomad, not b.a.global.nomad")
}

func TestOnlyASelfSignedRootIsExemptFromTheUsageRule(t *testing.T) {
	name := rig.Name(t, "a", policy.Health)
	serverOnly := func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth} }
	root := rig.NewCA(t, serverOnly)
	_, err := policy.Verify(root.Identity(t, name).Chain, root.Pool(), time.Now())
	rig.Must(t, err)
	trusted := root.Sign(t, pemfile.RootTemplate(), serverOnly)
	_, err = policy.Verify(trusted.Identity(t, name).Chain, trusted.Pool(), time.Now())
	rig.Fails(t, err, "is limited to serverAuth")
}

func TestVerifyUsesTheLongerLivedOfTwoRootsWithOneKey(t *testing.T) {
	long := rig.NewCA(t)
	template := *long.Leaf()
	template.NotAfter = time.Now().Add(time.Minute)
	der, err := x509.CreateCertificate(rand.Reader, &template, &template, long.Key.Public(), long.Key)
	rig.Must(t, err)
	short, err := x509.ParseCertificate(der)
	rig.Must(t, err)
	id := long.Identity(t, rig.Name(t, "a", policy.Health))
	expiry := func(roots ...*x509.Certificate) time.Time {
		v, err := policy.Verify(id.Chain, pemfile.Pool(roots...), time.Now())
		rig.Must(t, err)
		return v.NotAfter()
	}
	rig.Equal(t, expiry(short), short.NotAfter)
	rig.Equal(t, expiry(short, long.Leaf()), id.Leaf().NotAfter)
	rig.Equal(t, expiry(long.Leaf(), short), id.Leaf().NotAfter)
}

// A fault is one way in which a CA's answer can differ from what was asked.
type fault struct {
	why   string
	tweak rig.Tweak
}

func faults() []fault {
	return []fault{
		{"/other.", func(c *x509.Certificate) { c.URIs[0].Host = "other." + c.URIs[0].Host }},
		{`common name is "server.global.nomad"`, func(c *x509.Certificate) { c.Subject.CommonName = "server.global.nomad" }},
		{"digitalSignature and keyEncipherment", func(c *x509.Certificate) { c.KeyUsage |= x509.KeyUsageKeyEncipherment }},
		{"key usage is none", func(c *x509.Certificate) { c.KeyUsage = 0 }},
		{"longer than the", func(c *x509.Certificate) { c.NotAfter = c.NotAfter.Add(6 * time.Minute) }},
		{"clientAuth", func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }},
		{`DNS name "localhost"`, func(c *x509.Certificate) { c.DNSNames = []string{"localhost"} }},
		{"it is a CA", func(c *x509.Certificate) { c.IsCA = true }},
	}
}

func TestCheckNamesTheDifference(t *testing.T) {
	ca := rig.NewCA(t)
	p := policy.Profile{Name: rig.Name(t, "a", policy.Health), TTL: time.Hour}
	for _, f := range faults() {
		answer := ca.Sign(t, p.Template(time.Now()), f.tweak)
		_, err := p.Check(answer.Chain, answer.Key.Public(), ca.Pool(), time.Now())
		rig.Fails(t, err, f.why)
	}
	answer := ca.Sign(t, p.Template(time.Now()), func(c *x509.Certificate) { c.NotAfter = time.Now().Add(time.Minute) })
	_, err := p.Check(answer.Chain, answer.Key.Public(), ca.Pool(), time.Now())
	rig.Must(t, err)
	_, err = p.Check(answer.Chain, ca.Key.Public(), ca.Pool(), time.Now())
	rig.Fails(t, err, "it is for another key")
}

func TestCheckAcceptsExactlyTheTemplate(t *testing.T) {
	ca := rig.NewCA(t)
	rig.Property(t, func(t *rapid.T) {
		p := policy.Profile{Name: names().Draw(t, "name"), TTL: time.Duration(rapid.IntRange(5, 1e7).Draw(t, "ttl")) * time.Second}
		now := time.Now()
		signer, err := delegate.New(ca.Pair, delegate.Request{Scope: delegate.NodeScope(p.Name)}, now)
		if err != nil {
			t.Fatal(err)
		}
		template, applied := p.Template(now), rapid.SliceOfN(rapid.IntRange(0, len(faults())-1), 0, 2).Draw(t, "faults")
		for _, i := range applied {
			faults()[i].tweak(template)
		}
		answer, err := pemfile.Sign(signer, template)
		if err != nil {
			t.Fatal(err)
		}
		if _, err := p.Check(answer.Chain, answer.Key.Public(), ca.Pool(), now); (err == nil) != (len(applied) == 0) {
			t.Fatalf("with the faults %v, Check returned %v", applied, err)
		}
	})
}
