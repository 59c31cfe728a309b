package policy_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func withExtensions(extensions ...pkix.Extension) rig.Tweak {
	return func(c *x509.Certificate) { c.ExtraExtensions = extensions }
}

// Delegates that are in use have these bytes.
func TestTheSealNeverChanges(t *testing.T) {
	seal := policy.Seal()
	rig.Equal(t, seal.Id.String(), "1.2.840.113556.1.8000.2554.60331.4034.19556.20337.35847.1132748.4666469.2")
	rig.Equal(t, string(seal.Value), "\x05\x00")
	rig.Equal(t, seal.Critical, true)
	seal.Critical = false
	rig.Equal(t, policy.IsSealed(rig.NewCA(t, withExtensions(seal)).Leaf()), false)
}

func TestVerifyLeavesTheSealForOtherVerifiers(t *testing.T) {
	ca := rig.NewCA(t)
	chain := ca.Delegate(t, "a").Identity(t, rig.Name(t, "a", policy.Health)).Chain
	v, err := policy.Verify(chain, ca.Pool(), time.Now())
	rig.Must(t, err)
	for _, sealed := range []*x509.Certificate{chain[1], v.Chain[1]} {
		rig.Equal(t, sealed.UnhandledCriticalExtensions[0].Equal(policy.Seal().Id), true)
		_, err := chain[0].Verify(x509.VerifyOptions{
			Roots: ca.Pool(), Intermediates: pemfile.Pool(sealed), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
		})
		rig.Fails(t, err, "unhandled critical extension")
	}
}

func TestVerifyKnowsNoOtherCriticalExtension(t *testing.T) {
	ca, name := rig.NewCA(t), rig.Name(t, "a", policy.Health)
	under := func(extensions ...pkix.Extension) []*x509.Certificate {
		return ca.Sign(t, pemfile.RootTemplate(), withExtensions(extensions...)).Identity(t, name).Chain
	}
	other := pkix.Extension{Id: asn1.ObjectIdentifier{1, 2, 3, 4}, Critical: true, Value: asn1.NullBytes}
	otherValue := policy.Seal()
	otherValue.Value = []byte{asn1.TagInteger, 1, 2}
	for kind, chain := range map[string][]*x509.Certificate{
		"another extension":       under(other),
		"another beside the seal": under(policy.Seal(), other),
		"another value":           under(otherValue),
		"the seal on a leaf":      ca.Identity(t, name, withExtensions(policy.Seal())).Chain,
	} {
		t.Run(kind, func(t *testing.T) {
			for _, roots := range []*x509.CertPool{ca.Pool(), pemfile.Pool(chain[len(chain)-1])} {
				_, err := policy.Verify(chain, roots, time.Now())
				rig.Fails(t, err, "unhandled critical extension")
			}
		})
	}
	_, err := policy.Verify(under(policy.Seal()), ca.Pool(), time.Now())
	rig.Must(t, err)
}

func TestASealedDelegateMayItselfBeTrusted(t *testing.T) {
	ca, name := rig.NewCA(t), rig.Name(t, "a", policy.Health)
	trusted := ca.Delegate(t, "a")
	verify := func(id rig.Cert, roots ...*x509.Certificate) (policy.Verified, error) {
		return policy.Verify(id.Chain, pemfile.Pool(roots...), time.Now())
	}
	id := trusted.Identity(t, name)
	v, err := verify(id, rig.NewCA(t).Leaf(), trusted.Leaf())
	rig.Must(t, err)
	rig.Equal(t, slices.Equal(v.Chain, id.Chain), true)

	// The CA stays in the chain, so that what it revokes still counts.
	v, err = verify(id, trusted.Leaf(), ca.Leaf())
	rig.Must(t, err)
	rig.Equal(t, len(v.Chain), 3)

	_, err = verify(ca.Delegate(t, "a").Identity(t, name), trusted.Leaf())
	rig.Fails(t, err, "does not chain")
	_, err = verify(trusted.Identity(t, rig.Name(t, "b", policy.Health)), trusted.Leaf())
	rig.Fails(t, err, "not permitted")
	_, err = verify(trusted.Identity(t, rig.Name(t, "b.a", policy.Health)), trusted.Leaf())
	rig.Fails(t, err, "may name only")
}
