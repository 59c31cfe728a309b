// Package conformance is the test suite that every issuer must pass. Only tests import it.
package conformance

import (
	"context"
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net/url"
	"path/filepath"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/renew"
	"github.com/healthcert/healthcert/test/rig"
)

// Node is the one node for which the issuer under test may sign, in both roles.
const Node = "node-1"

// A Subject is the issuer under test, connected to a real CA.
type Subject struct {
	Issuer issuer.Issuer
	// CA is the agent CA, to which its answers must chain.
	CA rig.Cert
	// Revoked asks the CA whether it has the certificate as revoked. It is nil
	// exactly if the issuer is no issuer.Revoker.
	Revoked func(*testing.T, *x509.Certificate) bool
}

// Run runs the suite.
func Run(t *testing.T, s Subject) {
	t.Helper()
	t.Run("signs the profile of each role", s.signsEachRole)
	t.Run("grants the lifetime asked for", s.grantsLifetime)
	t.Run("returns a chain in order", s.ordersChain)
	t.Run("takes nothing more from the request", s.ignoresExtras)
	t.Run("refuses a request with a wrong signature", s.refusesForgery)
	t.Run("gives no other node's name", s.bindsNode)
	t.Run("signs from several goroutines", s.isConcurrent)
	t.Run("stops with its context", s.stopsWithContext)
	t.Run("describes itself", s.describes)
	t.Run("revokes one serial", s.revokes)
	t.Run("serves a renewer", s.renews)
}

// Profile returns the profile for a role of Node, with a lifetime of one hour.
func Profile(t testing.TB, role policy.Role) policy.Profile {
	t.Helper()
	return policy.Profile{Name: rig.Name(t, Node, role), TTL: time.Hour}
}

// Request makes a key, and the request for it that a renewer would make.
func Request(t testing.TB, p policy.Profile, tweaks ...func(*x509.CertificateRequest)) (*x509.CertificateRequest, crypto.Signer) {
	t.Helper()
	key, err := pemfile.NewKey()
	rig.Must(t, err)
	template := &x509.CertificateRequest{Subject: pkix.Name{CommonName: policy.CommonName}, URIs: []*url.URL{p.Name.URL()}}
	for _, tweak := range tweaks {
		if tweak != nil {
			tweak(template)
		}
	}
	der, err := x509.CreateCertificateRequest(rand.Reader, template, key)
	rig.Must(t, err)
	csr, err := x509.ParseCertificateRequest(der)
	rig.Must(t, err)
	return csr, key
}

// Try asks for a profile on a new key, and checks the answer as a renewer would.
func (s Subject) Try(t testing.TB, p policy.Profile) (policy.Verified, error) {
	t.Helper()
	csr, key := Request(t, p)
	chain, err := s.Issuer.Sign(t.Context(), csr, p)
	if err != nil {
		return policy.Verified{}, err
	}
	return p.Check(chain, key.Public(), s.CA.Pool(), time.Now())
}

// Sign is Try for a profile that must be granted, and returns the leaf.
func (s Subject) Sign(t testing.TB, p policy.Profile) *x509.Certificate {
	t.Helper()
	v, err := s.Try(t, p)
	rig.Must(t, err)
	return v.Chain[0]
}

func (s Subject) signsEachRole(t *testing.T) {
	for _, role := range []policy.Role{policy.Health, policy.Metrics, policy.JWKS} {
		leaf := s.Sign(t, Profile(t, role))
		rig.Equal(t, leaf.URIs[0].String(), "healthcert://node-1.global.nomad/"+string(role))
		for _, usage := range []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth} {
			rig.Equal(t, slices.Contains(leaf.ExtKeyUsage, usage), false)
		}
	}
}

func (s Subject) grantsLifetime(t *testing.T) {
	for _, ttl := range []time.Duration{10 * time.Minute, 7 * 24 * time.Hour} {
		p := Profile(t, policy.Health)
		p.TTL = ttl
		before := time.Now().Truncate(time.Second)
		if end := s.Sign(t, p).NotAfter; end.Before(before.Add(ttl)) || end.After(time.Now().Add(ttl)) {
			t.Errorf("asked at %s for %s, and it ends at %s", before, ttl, end)
		}
	}
}

func (s Subject) ordersChain(t *testing.T) {
	p := Profile(t, policy.Health)
	csr, _ := Request(t, p)
	chain, err := s.Issuer.Sign(t.Context(), csr, p)
	rig.Must(t, err)
	rig.Equal(t, slices.ContainsFunc(chain, pemfile.IsRoot), false)
	for i, signer := range append(chain[1:], s.CA.Leaf()) {
		rig.Must(t, chain[i].CheckSignatureFrom(signer))
	}
}

// ignoresExtras asks for more than the profile. The CA may refuse, or sign without the extras.
func (s Subject) ignoresExtras(t *testing.T) {
	p := Profile(t, policy.Health)
	for name, extra := range map[string]func(*x509.CertificateRequest){
		"DNS name":    func(r *x509.CertificateRequest) { r.DNSNames = []string{"server.global.nomad"} },
		"common name": func(r *x509.CertificateRequest) { r.Subject.CommonName = "server.global.nomad" },
		"second URI":  func(r *x509.CertificateRequest) { r.URIs = append(r.URIs, rig.Name(t, "node-2", policy.Health).URL()) },
		"clientAuth":  WithClientAuth,
	} {
		csr, key := Request(t, p, extra)
		if chain, err := s.Issuer.Sign(t.Context(), csr, p); err == nil {
			if _, err := p.Check(chain, key.Public(), s.CA.Pool(), time.Now()); err != nil {
				t.Errorf("a request with a %s: %v", name, err)
			}
		}
	}
	s.Sign(t, p)
}

// WithClientAuth adds the clientAuth extended key usage to a request.
func WithClientAuth(r *x509.CertificateRequest) {
	const clientAuth = "\x30\x0a\x06\x08\x2b\x06\x01\x05\x05\x07\x03\x02" // SEQUENCE { 1.3.6.1.5.5.7.3.2 }
	r.ExtraExtensions = []pkix.Extension{{Id: []int{2, 5, 29, 37}, Value: []byte(clientAuth)}}
}

func (s Subject) refusesForgery(t *testing.T) {
	p := Profile(t, policy.Health)
	csr, _ := Request(t, p)
	damaged := slices.Clone(csr.Raw)
	damaged[len(damaged)-1] ^= 1
	forged, err := x509.ParseCertificateRequest(damaged)
	rig.Must(t, err)
	_, err = s.Issuer.Sign(t.Context(), forged, p)
	rig.Fails(t, err)
	_, err = s.Issuer.Sign(t.Context(), csr, p)
	rig.Must(t, err)
}

// bindsNode asks for other nodes' names. A remote CA must refuse, and a local delegate's leaf must fail verification.
func (s Subject) bindsNode(t *testing.T) {
	for _, node := range []string{"node-2", "sub." + Node} {
		_, err := s.Try(t, policy.Profile{Name: rig.Name(t, node, policy.Health), TTL: time.Hour})
		rig.Fails(t, err, node)
	}
	s.Sign(t, Profile(t, policy.Health))
}

func (s Subject) isConcurrent(t *testing.T) {
	results, errs := make([]policy.Verified, 6), make([]error, 6)
	var group sync.WaitGroup
	for i := range results {
		group.Go(func() { results[i], errs[i] = s.Try(t, Profile(t, policy.Health)) })
	}
	group.Wait()
	rig.Must(t, errors.Join(errs...))
	serials := map[string]bool{}
	for _, v := range results {
		serials[v.Chain[0].SerialNumber.String()] = true
	}
	rig.Equal(t, len(serials), len(results))
}

func (s Subject) stopsWithContext(t *testing.T) {
	p := Profile(t, policy.Health)
	csr, _ := Request(t, p)
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Issuer.Sign(ctx, csr, p); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want context.Canceled", err)
	}
}

func (s Subject) describes(t *testing.T) {
	describer, ok := s.Issuer.(issuer.Describer)
	rig.Equal(t, ok, true)
	p := Profile(t, policy.Health)
	d := describer.Describe(p)
	if d.Name == "" || d.ID == "" {
		t.Fatalf("incomplete: %+v", d)
	}
	rig.Contains(t, d.Fix, `"healthcert `)
	s.Sign(t, p)
	rig.Equal(t, describer.Describe(p), d)
}

func (s Subject) revokes(t *testing.T) {
	revoker, ok := s.Issuer.(issuer.Revoker)
	if rig.Equal(t, ok, s.Revoked != nil); !ok {
		return
	}
	revoked, untouched := s.Sign(t, Profile(t, policy.Health)), s.Sign(t, Profile(t, policy.Health))
	for range 2 { // revoking twice must succeed, because "healthcert revoke" tells its user to retry
		rig.Must(t, revoker.Revoke(t.Context(), revoked.SerialNumber))
	}
	rig.Equal(t, s.Revoked(t, revoked), true)
	rig.Equal(t, s.Revoked(t, untouched), false)
}

func (s Subject) renews(t *testing.T) {
	r := &renew.Renewer{Name: "consul", Profile: Profile(t, policy.Health), Issuer: s.Issuer, CAFile: s.CA.CertFile, Dir: filepath.Join(rig.Dir(t), "consul")}
	for _, want := range []bool{true, false} {
		issued, err := r.Once(t.Context())
		rig.Must(t, err)
		rig.Equal(t, issued, want)
	}
	first := rig.LoadIdentity(t, r.Dir).Leaf()
	rig.Must(t, r.Issue(t.Context()))
	rig.Equal(t, first.Equal(rig.LoadIdentity(t, r.Dir).Leaf()), false)

	before := rig.Read(t, filepath.Join(r.Dir, "combined.pem"))
	r.CAFile = rig.NewCA(t).CertFile
	rig.Fails(t, r.Issue(t.Context()), "does not chain to the agent CA", "nothing was written", r.CAFile)
	rig.Equal(t, rig.Read(t, filepath.Join(r.Dir, "combined.pem")), before)
}
