package policy

import (
	"bytes"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// maxChain limits how many signatures an unauthenticated client can make a verifier check.
const maxChain = 10

// Every error from Verify, Verified.ValidAt and Profile.Check wraps one of these.
var (
	// ErrUntrusted means that the chain does not lead to a trusted root.
	ErrUntrusted = errors.New("certificate does not chain to the agent CA")
	// ErrValidity means that a certificate in the chain is expired or not yet valid.
	ErrValidity = errors.New("certificate is not valid now")
	// ErrProfile means that the chain grants more than, or other than, a confined identity.
	ErrProfile = errors.New("certificate does not match the confined profile")
)

// Verified is a confined identity that chains to a trusted root.
type Verified struct {
	Name Name
	// Chain runs from the leaf to the root, both included.
	Chain []*x509.Certificate
}

// Verify accepts a chain, leaf first, if the leaf is a confined identity, leads
// to one of roots, and every CA on the way may sign it. The caller must
// still decide whether to allow the name.
//
// A CA on the way may have the Seal. Such a CA must be in chain, even if it is one of roots.
func Verify(chain []*x509.Certificate, roots *x509.CertPool, now time.Time) (Verified, error) {
	switch {
	case roots == nil: // crypto/x509 would use the system's roots
		return Verified{}, fmt.Errorf("%w: no root is trusted", ErrUntrusted)
	case len(chain) == 0:
		return Verified{}, fmt.Errorf("%w: there is no certificate", ErrUntrusted)
	case slices.Contains(chain, nil):
		return Verified{}, fmt.Errorf("%w: a certificate in the chain is nil", ErrUntrusted)
	case len(chain) > maxChain:
		return Verified{}, fmt.Errorf("%w: the chain has %d certificates, and the limit is %d",
			ErrUntrusted, len(chain), maxChain)
	}
	name, err := confinedName(chain[0])
	if err != nil {
		return Verified{}, fmt.Errorf("%w: %w", ErrProfile, err)
	}
	paths, err := buildPaths(chain, roots, now)
	if err != nil {
		return Verified{}, err
	}
	// A root that was issued again on the same key gives a second path; use the one that expires last.
	var best Verified
	for _, path := range paths {
		v := Verified{Name: name, Chain: path}
		err = v.checkSigners()
		if err != nil {
			continue
		}
		if best.Chain == nil || v.NotAfter().After(best.NotAfter()) {
			best = v
		}
	}
	if best.Chain == nil {
		return Verified{}, fmt.Errorf("%w: %w", ErrProfile, err)
	}
	return best, nil
}

// NotAfter returns the earliest expiry in the chain, or the zero time if there is no chain.
func (v Verified) NotAfter() (earliest time.Time) {
	for i, cert := range v.Chain {
		if i == 0 || cert.NotAfter.Before(earliest) {
			earliest = cert.NotAfter
		}
	}
	return earliest
}

// ValidAt returns an error if a certificate in the chain is expired or not yet valid at now.
func (v Verified) ValidAt(now time.Time) error {
	for _, cert := range v.Chain {
		switch {
		case now.After(cert.NotAfter):
			return fmt.Errorf("%w: %q expired at %s", ErrValidity, cert.Subject.CommonName, timestamp(cert.NotAfter))
		case now.Before(cert.NotBefore):
			return fmt.Errorf("%w: %q is not valid before %s; check the clock",
				ErrValidity, cert.Subject.CommonName, timestamp(cert.NotBefore))
		}
	}
	return nil
}

// buildPaths returns each path that crypto/x509 finds from the leaf of chain to one of roots.
func buildPaths(chain []*x509.Certificate, roots *x509.CertPool, now time.Time) ([][]*x509.Certificate, error) {
	intermediates := x509.NewCertPool()
	for _, cert := range chain[1:] {
		intermediates.AddCert(withSealHandled(cert))
	}
	options := x509.VerifyOptions{
		Roots:         roots,
		Intermediates: intermediates,
		CurrentTime:   now,
		// crypto/x509 cannot ask for a private usage, so checkSigners does.
		KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny},
	}
	paths, err := chain[0].Verify(options)
	if err != nil {
		// The trusted CA may be sealed, and crypto/x509 refuses such a CA as it stands in roots.
		options.Roots = sealedRoots(chain[1:], roots)
		if options.Roots != nil {
			paths, err = chain[0].Verify(options)
		}
	}
	if err == nil {
		for _, path := range paths {
			restoreSeals(path, chain)
		}
		return paths, nil
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		if err := (Verified{Chain: []*x509.Certificate{invalid.Cert}}).ValidAt(now); err != nil {
			return nil, err
		}
	}
	return nil, fmt.Errorf("%w: %w", ErrUntrusted, err)
}

// confinedName returns the leaf's name, or an error if the leaf has any other usage or name.
func confinedName(leaf *x509.Certificate) (Name, error) {
	switch {
	case leaf.IsCA:
		return Name{}, errors.New("it is a CA")
	case !hasUsages(leaf):
		return Name{}, errors.New("it has no extended key usage, which makes it good for everything")
	case len(leaf.ExtKeyUsage) > 0 || len(leaf.UnknownExtKeyUsage) > 1 || !hasOID(leaf):
		return Name{}, fmt.Errorf("its extended key usage is %s, not the healthcert OID alone", extKeyUsageNames(leaf))
	}
	names := altNames(leaf)
	if len(names) != 1 || len(leaf.URIs) != 1 {
		return Name{}, fmt.Errorf("it must have one URI and no other name, but has %s", describeNames(leaf, len(names)))
	}
	return ParseName(string(names[0].Bytes))
}

// altNames reads the extension itself, because crypto/x509 drops the kinds of
// name that it does not know and normalises URIs.
func altNames(cert *x509.Certificate) []asn1.RawValue {
	subjectAltName := asn1.ObjectIdentifier{2, 5, 29, 17}
	for _, ext := range cert.Extensions {
		if ext.Id.Equal(subjectAltName) {
			var names []asn1.RawValue
			if _, err := asn1.Unmarshal(ext.Value, &names); err == nil {
				return names
			}
		}
	}
	return nil
}

// checkSigners applies the two rules about CAs that crypto/x509 leaves out. If a CA other than a self-signed root
// lists extended key usages, they must allow ours. If a CA has URI constraints, the name must be within one of them.
func (v Verified) checkSigners() error {
	for i, ca := range v.Chain[1:] {
		isRoot := i == len(v.Chain)-2 && bytes.Equal(ca.RawIssuer, ca.RawSubject)
		if !isRoot && hasUsages(ca) && !hasOID(ca) && !slices.Contains(ca.ExtKeyUsage, x509.ExtKeyUsageAny) {
			return fmt.Errorf("its CA %q is limited to %s", ca.Subject.CommonName, extKeyUsageNames(ca))
		}
		if len(ca.PermittedURIDomains) > 0 && !slices.ContainsFunc(ca.PermittedURIDomains, v.Name.within) {
			return fmt.Errorf("its CA %q may name only %s, not %s",
				ca.Subject.CommonName, strings.Join(ca.PermittedURIDomains, ", "), v.Name.Host())
		}
	}
	return nil
}

// within reports whether the name satisfies a URI constraint. In RFC 5280, only a constraint
// that starts with a dot covers subdomains. crypto/x509 lets every constraint cover them,
// which would let the delegate of node "a" name node "b.a".
func (n Name) within(constraint string) bool {
	constraint = strings.ToLower(constraint)
	if strings.HasPrefix(constraint, ".") {
		return strings.HasSuffix(n.Host(), constraint)
	}
	return n.Host() == constraint
}

func hasUsages(cert *x509.Certificate) bool {
	return len(cert.ExtKeyUsage)+len(cert.UnknownExtKeyUsage) > 0
}

func hasOID(cert *x509.Certificate) bool {
	return slices.ContainsFunc(cert.UnknownExtKeyUsage, OID().Equal)
}
