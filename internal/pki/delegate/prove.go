package delegate

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// waysOut is the advice for a CA under which no delegate works.
const waysOut = `make delegates from another CA, which each node trusts with --identity-ca, or set nodes up with --node-ca, which needs none`

// Prove returns an error unless a delegate from ca would work for a gate that trusts roots.
// It makes one in memory, and signs under it what the request is for. So it needs
// no key of the real delegate, which may be in Vault.
func Prove(ca pemfile.Pair, r Request, roots []*x509.Certificate, now time.Time) error {
	trial, err := New(ca, r, now)
	if err != nil {
		return err
	}
	pool := pemfile.Pool(roots...)
	for _, name := range r.Scope.samples(ca.Chain, roots) {
		if _, err = TryIdentity(trial, name, pool, now); err == nil {
			break
		}
	}
	if err != nil {
		return fmt.Errorf("no identity under a delegate from %q would be accepted: %w; %s", ca.Leaf().Subject.CommonName, err, waysOut)
	}
	for _, host := range r.Serve {
		if err := tryServing(trial, host, pool, now); err != nil {
			return fmt.Errorf("no server certificate for %s under a delegate from %q would be accepted: %w; give --serve a name that this CA may sign, or use another CA", host, ca.Leaf().Subject.CommonName, err)
		}
	}
	return nil
}

// TryIdentity signs an identity in memory, and verifies it as a gate that trusts roots would.
func TryIdentity(ca pemfile.Pair, name policy.Name, roots *x509.CertPool, now time.Time) (policy.Verified, error) {
	profile := policy.Profile{Name: name, TTL: time.Minute}
	leaf, err := pemfile.Sign(ca, profile.Template(now))
	if err != nil {
		return policy.Verified{}, err
	}
	return profile.Check(leaf.Chain, leaf.Key.Public(), roots, now)
}

func tryServing(ca pemfile.Pair, host Host, roots *x509.CertPool, now time.Time) error {
	leaf, err := pemfile.Sign(ca, host.serverTemplate(now))
	if err == nil {
		_, err = leaf.Leaf().Verify(x509.VerifyOptions{Roots: roots, Intermediates: pemfile.Pool(ca.Chain...), CurrentTime: now})
	}
	return err
}

// samples returns names in the scope. A region's delegate is of use if one of them works, so for
// a region they include the nodes to which the CAs above are limited.
func (s Scope) samples(cas ...[]*x509.Certificate) (names []policy.Name) {
	hosts := []string{s.constraint}
	if strings.HasPrefix(s.constraint, ".") {
		for _, ca := range slices.Concat(cas...) {
			hosts = append(hosts, ca.PermittedURIDomains...)
		}
	}
	for _, host := range hosts {
		if host = strings.ToLower(host); strings.HasPrefix(host, ".") {
			host = anyNode + host
		}
		if name, err := policy.ParseName("healthcert://" + host + "/" + string(policy.Health)); err == nil && strings.HasSuffix(host, s.constraint) {
			names = append(names, name)
		}
	}
	return names
}

// Tops returns the certificates in a CA file at which the chains of ca end: the roots, and each
// intermediate whose issuer is not there. A delegate that is proved up to those works
// whichever of the file's certificates a node trusts.
func Tops(ca pemfile.Pair, file []*x509.Certificate) []*x509.Certificate {
	return slices.DeleteFunc(slices.Clone(file), func(cert *x509.Certificate) bool {
		return !pemfile.IsRoot(cert) && (!slices.ContainsFunc(ca.Chain, cert.Equal) || HasIssuer(cert, file))
	})
}

// HasIssuer reports whether one of the others has signed cert.
func HasIssuer(cert *x509.Certificate, others []*x509.Certificate) bool {
	return slices.ContainsFunc(others, func(parent *x509.Certificate) bool {
		return slices.Equal(parent.RawSubject, cert.RawIssuer) && parent.CheckSignature(cert.SignatureAlgorithm, cert.RawTBSCertificate, cert.Signature) == nil
	})
}
