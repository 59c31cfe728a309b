// Package delegate makes delegates. A delegate is an intermediate CA that is restricted to
// signing healthcert identities, which the gate accepts and Nomad refuses. A node can
// therefore hold its key without gaining access to the cluster.
package delegate

import (
	"crypto"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// backdate is how far in the past a delegate's validity starts. It is more than Vault and
// step-ca backdate a leaf, because Vault will not sign a leaf that starts before its CA.
const backdate = 5 * time.Minute

const minRSABits = 2048

// anyNode is the name of an arbitrary node, for where a region's scope needs one.
const anyNode = "any"

// A Scope is the nodes that a delegate may sign for: one, or all of a region.
type Scope struct {
	// constraint is the X.509 constraint on URIs: a node's host, or a region's domain with a leading dot.
	constraint string
}

func (s Scope) isRegion() bool { return strings.HasPrefix(s.constraint, ".") }

// NodeScope covers the node of the given name.
func NodeScope(name policy.Name) Scope { return Scope{name.Host()} }

// RegionScope covers every node of a region.
func RegionScope(region string) (Scope, error) {
	name, err := policy.NewName(anyNode, region, policy.Health)
	return Scope{strings.TrimPrefix(name.Host(), name.Node())}, err
}

// String returns the host, or the pattern of hosts, that the scope covers.
func (s Scope) String() string {
	if s.isRegion() {
		return "*" + s.constraint
	}
	return s.constraint
}

// A Request describes a delegate.
type Request struct {
	Scope Scope
	// TTL shortens the delegate's life. With zero, it lasts as long as the CA.
	TTL time.Duration
	// Serve lists the hosts for which it may also sign a server certificate,
	// because step-ca serves HTTPS under its own intermediate.
	Serve []Host
}

// New makes a key and signs a delegate for it. The delegate has policy.Seal
// unless it is to serve, since step-ca's clients would refuse its server certificate.
func New(ca pemfile.Pair, r Request, now time.Time) (pemfile.Pair, error) {
	key, err := pemfile.NewKey()
	if err != nil {
		return pemfile.Pair{}, err
	}
	template := r.templateUnder(ca.Leaf(), now)
	if len(r.Serve) == 0 {
		template.ExtraExtensions = []pkix.Extension{policy.Seal()}
	}
	chain, err := sign(ca, template, key.Public(), now)
	return pemfile.Pair{Chain: chain, Key: key}, err
}

// Sign returns a delegate for a key that Vault or step-ca holds, followed by the
// intermediates above it. It is not sealed, because neither of them works under a sealed CA.
func Sign(ca pemfile.Pair, r Request, key crypto.PublicKey, now time.Time) ([]*x509.Certificate, error) {
	return sign(ca, r.templateUnder(ca.Leaf(), now), key, now)
}

func sign(
	ca pemfile.Pair, template *x509.Certificate, key crypto.PublicKey, now time.Time,
) ([]*x509.Certificate, error) {
	if err := checkCanDelegate(ca.Chain, now); err != nil {
		return nil, err
	}
	if rsaKey, isRSA := key.(*rsa.PublicKey); isRSA && rsaKey.N.BitLen() < minRSABits {
		const format = "the delegate's RSA key has %d bits; make one with at least %d, or an EC key"
		return nil, fmt.Errorf(format, rsaKey.N.BitLen(), minRSABits)
	}
	der, err := x509.CreateCertificate(rand.Reader, template, ca.Leaf(), key, ca.Key)
	if err != nil {
		return nil, fmt.Errorf("signing the delegate: %w", err)
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, fmt.Errorf("signing the delegate: %w", err)
	}
	return pemfile.ChainOf(cert, ca.Chain), nil
}

// templateUnder describes the delegate, with a lifetime that does not outlast ca.
func (r Request) templateUnder(ca *x509.Certificate, now time.Time) *x509.Certificate {
	template := r.template(now)
	if r.TTL == 0 || template.NotAfter.After(ca.NotAfter) {
		template.NotAfter = ca.NotAfter
	}
	return template
}

func (r Request) template(now time.Time) *x509.Certificate {
	template := &x509.Certificate{
		Subject:               pkix.Name{CommonName: "healthcert delegate", OrganizationalUnit: []string{r.Scope.String()}},
		NotBefore:             now.Add(-backdate),
		NotAfter:              now.Add(r.TTL),
		BasicConstraintsValid: true,
		IsCA:                  true,
		MaxPathLenZero:        true,
		// Vault signs a CRL with every CA that it holds.
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageCRLSign,
		// Go and OpenSSL require a leaf's usage to be allowed by every CA above it, so they accept no
		// leaf under the delegate for clientAuth or serverAuth. Java lacks that rule, and policy.Seal stops Java.
		UnknownExtKeyUsage:          []asn1.ObjectIdentifier{policy.OID()},
		PermittedDNSDomainsCritical: true,
		PermittedURIDomains:         []string{r.Scope.constraint},
	}
	for _, host := range r.Serve {
		host.permit(template)
	}
	// X.509 allows any name of a type that has no constraint. So constrain DNS names and
	// IP addresses to a value that no real host has.
	if template.PermittedDNSDomains == nil {
		template.PermittedDNSDomains = []string{"invalid"}
	}
	if template.PermittedIPRanges == nil {
		template.PermittedIPRanges = []*net.IPNet{singleAddressRange(netip.IPv4Unspecified())}
	}
	return template
}

// checkCanDelegate returns an error if no delegate under this CA could verify.
func checkCanDelegate(chain []*x509.Certificate, now time.Time) error {
	if !pemfile.IsCA(chain[0]) {
		return errors.New("the certificate is not a CA; name the agent CA, which is tls.ca_file in Nomad's config. " +
			"If this is that file, " + otherCAAdvice)
	}
	for depth, cert := range chain {
		hasPathLimit := cert.MaxPathLen > 0 || cert.MaxPathLenZero
		if hasPathLimit && cert.MaxPathLen <= depth {
			return fmt.Errorf(`the CA %q has path length %d, so no delegate under it would verify; %s. `+
				`The CA itself works too, in issuer "local"`, cert.Subject.CommonName, cert.MaxPathLen, otherCAAdvice)
		}
	}
	return policy.Verified{Chain: chain}.ValidAt(now)
}

// Is reports whether cert is a delegate, sealed or not: a CA with healthcert's
// extended key usage whose key cannot sign a client certificate that Nomad accepts.
func Is(cert *x509.Certificate) bool {
	allowsIdentities := slices.ContainsFunc(cert.UnknownExtKeyUsage, policy.OID().Equal)
	allowsClients := slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageClientAuth) ||
		slices.Contains(cert.ExtKeyUsage, x509.ExtKeyUsageAny)
	return cert.IsCA && allowsIdentities && !allowsClients
}

// LacksSeal reports whether cert is an unsealed delegate that another CA has signed.
// A node CA needs no seal, since only its own node's gate trusts it.
func LacksSeal(cert *x509.Certificate) bool {
	return Is(cert) && !IsNodeCA(cert) && !policy.IsSealed(cert)
}

// Covers reports whether cert is a delegate for exactly this scope.
func (s Scope) Covers(cert *x509.Certificate) bool {
	return Is(cert) && slices.Equal(cert.PermittedURIDomains, []string{s.constraint})
}
