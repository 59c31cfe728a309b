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

// otherCAAdvice is the advice for a CA under which no delegate works.
const otherCAAdvice = "make delegates from another CA, which each node trusts with --identity-ca, " +
	"or set nodes up with --node-ca, which needs none"

// Prove returns an error unless a delegate from ca would work for a gate that trusts roots.
// It makes a trial delegate in memory, and has that sign each kind of certificate in the request.
// So it does not need the real delegate's key, which may be in Vault.
func Prove(ca pemfile.Pair, r Request, roots []*x509.Certificate, now time.Time) error {
	trial, err := New(ca, r, now)
	if err != nil {
		return err
	}
	pool := pemfile.Pool(roots...)
	caName := ca.Leaf().Subject.CommonName
	if err := tryAnyIdentity(trial, r.Scope.sampleNames(ca.Chain, roots), pool, now); err != nil {
		return fmt.Errorf("no identity under a delegate from %q would be accepted: %w; %s", caName, err, otherCAAdvice)
	}
	for _, host := range r.Serve {
		if err := tryServing(trial, host, pool, now); err != nil {
			return fmt.Errorf("no server certificate for %s under a delegate from %q would be accepted: %w; "+
				"give --serve a name that this CA may sign, or use another CA", host, caName, err)
		}
	}
	return nil
}

// tryAnyIdentity returns nil if an identity with one of the names verifies, and else the last error.
func tryAnyIdentity(ca pemfile.Pair, names []policy.Name, roots *x509.CertPool, now time.Time) error {
	var err error
	for _, name := range names {
		_, err = TryIdentity(ca, name, roots, now)
		if err == nil {
			return nil
		}
	}
	return err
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
	if err != nil {
		return err
	}
	options := x509.VerifyOptions{Roots: roots, Intermediates: pemfile.Pool(ca.Chain...), CurrentTime: now}
	_, err = leaf.Leaf().Verify(options)
	return err
}

// sampleNames returns names in the scope to try. A region's delegate is useful if any one node works,
// so for a region the names include the nodes to which the CAs' own constraints are limited.
func (s Scope) sampleNames(cas ...[]*x509.Certificate) []policy.Name {
	constraints := []string{s.constraint}
	if s.isRegion() {
		for _, ca := range slices.Concat(cas...) {
			constraints = append(constraints, ca.PermittedURIDomains...)
		}
	}
	var names []policy.Name
	for _, constraint := range constraints {
		host := strings.ToLower(constraint)
		if strings.HasPrefix(host, ".") {
			host = anyNode + host
		}
		name, err := policy.ParseName("healthcert://" + host + "/" + string(policy.Health))
		if err == nil && strings.HasSuffix(host, s.constraint) {
			names = append(names, name)
		}
	}
	return names
}

// Tops returns the certificates in a CA file at which the chains of ca end: the roots, and each
// intermediate whose issuer is not in the file. A delegate that verifies up to these tops
// works whichever of the file's certificates a node trusts.
func Tops(ca pemfile.Pair, file []*x509.Certificate) []*x509.Certificate {
	var tops []*x509.Certificate
	for _, cert := range file {
		endsChain := slices.ContainsFunc(ca.Chain, cert.Equal) && !HasIssuer(cert, file)
		if pemfile.IsRoot(cert) || endsChain {
			tops = append(tops, cert)
		}
	}
	return tops
}

// HasIssuer reports whether one of the others has signed cert.
func HasIssuer(cert *x509.Certificate, others []*x509.Certificate) bool {
	return slices.ContainsFunc(others, func(other *x509.Certificate) bool { return pemfile.HasSigned(other, cert) })
}
