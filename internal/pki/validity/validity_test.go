package validity_test

import (
	"crypto/x509"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/validity"
	"github.com/healthcert/healthcert/test/rig"
)

const day = 24 * time.Hour

func TestWhenAnEndIsNear(t *testing.T) {
	now := time.Now()
	for name, c := range map[string]struct {
		life, left      time.Duration
		soon, lastThird bool
		ending          string
	}{
		"a year, before its last twentieth": {365 * day, 19 * day, false, true, "expires in 19 days"},
		"a year, within it":                 {365 * day, 18 * day, true, true, "expires in 18 days"},
		"five years, before the last month": {1825 * day, 31 * day, false, true, "expires in 31 days"},
		"five years, within it":             {1825 * day, 29 * day, true, true, "expires in 29 days"},
		"a day, when it is new":             {day, 23 * time.Hour, false, false, "expires in 23 hours"},
		"a day, with over a third left":     {day, 8*time.Hour + time.Minute, false, false, "expires in 8 hours"},
		"a day, at its end":                 {day, 50 * time.Second, true, true, "expires in 50 seconds"},
		"after the end":                     {day, -3 * time.Minute, true, true, "expired 3 minutes ago"},
	} {
		t.Run(name, func(t *testing.T) {
			p := validity.Period{From: now.Add(c.left - c.life), Until: now.Add(c.left)}
			rig.Equal(t, p.EndsSoon(now), c.soon)
			rig.Equal(t, p.IsInLastThird(now), c.lastThird)
			rig.Equal(t, p.HasEnded(now), c.left < 0)
			rig.Equal(t, p.Ending(now), c.ending)
		})
	}
	var unknown validity.Period
	rig.Equal(t, unknown.EndsSoon(now) || unknown.IsInLastThird(now) || unknown.HasEnded(now), false)
}

func TestOnlyTheCAsAboveALeafAreInUse(t *testing.T) {
	ca, unused := rig.NewCA(t), rig.NewCA(t)
	delegate := ca.Delegate(t, "node-1")
	identity := delegate.Identity(t, rig.Name(t, "node-1", "health"))
	inUse := func(trusted ...*x509.Certificate) []*x509.Certificate {
		return validity.CAsInUse(identity.Chain, trusted)
	}
	same := func(got []*x509.Certificate, want ...*x509.Certificate) bool {
		return slices.EqualFunc(got, want, (*x509.Certificate).Equal)
	}
	rig.Equal(t, same(inUse(unused.Leaf(), ca.Leaf()), delegate.Leaf(), ca.Leaf()), true)
	rig.Equal(t, same(inUse(unused.Leaf()), delegate.Leaf()), true)

	template := *ca.Leaf()
	template.NotAfter = template.NotAfter.Add(day)
	der, err := x509.CreateCertificate(nil, &template, &template, ca.Leaf().PublicKey, ca.Key)
	rig.Must(t, err)
	extended, err := x509.ParseCertificate(der)
	rig.Must(t, err)
	rig.Equal(t, same(inUse(ca.Leaf(), extended), delegate.Leaf(), extended), true)
}
