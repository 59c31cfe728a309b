package revocation

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// CertificatesToRevoke returns what to put on the CRL of ca for a file of certificates. For an identity
// from one node's delegate, that is the delegate: a thief of the identity may have its key too.
func CertificatesToRevoke(certFile string, ca *x509.Certificate) (found []*x509.Certificate, err error) {
	certs, err := pemfile.Certificates(certFile)
	if err != nil {
		return nil, err
	}
	for _, cert := range certs {
		chain := ChainUpTo(ca, cert, certs)
		isSignedByCert := func(other *x509.Certificate) bool { return pemfile.HasSigned(cert, other) }
		if chain == nil || slices.ContainsFunc(certs, isSignedByCert) {
			continue // only the lowest certificate of a chain is meant
		}
		target, err := chooseTarget(chain)
		if err != nil {
			return nil, fmt.Errorf("%s holds %q, %w", certFile, cert.Subject.CommonName, err)
		}
		found = append(found, target)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("%s holds no certificate that leads to the CA %q, so its CRL could not revoke one; "+
			"name the whole cert.pem of a delegate or an identity", certFile, ca.Subject.CommonName)
	}
	return found, nil
}

// chooseTarget returns the certificate that the CA at the top of chain must revoke to cut off the first one.
// Its error is a clause about that first certificate.
func chooseTarget(chain []*x509.Certificate) (*x509.Certificate, error) {
	isLeaf := !chain[0].IsCA
	if isLeaf && !slices.ContainsFunc(chain[0].UnknownExtKeyUsage, policy.OID().Equal) {
		return nil, errors.New("which is neither a delegate nor an identity; " +
			"only gates read this CRL, so Nomad would still accept it")
	}
	if isLeaf && hasIntermediate(chain) && ServesOneNode(chain[1]) {
		chain = chain[1:]
	}
	ca := chain[len(chain)-1]
	if !slices.Contains(revokersOf(chain), ca) {
		return nil, fmt.Errorf("whose serial is too short for any CRL but that of its own CA, %q; revoke it there",
			chain[1].Subject.CommonName)
	}
	return chain[0], nil
}

// hasIntermediate reports whether a CA stands between the first and the last certificate of chain.
func hasIntermediate(chain []*x509.Certificate) bool { return len(chain) > 2 }

// ChainUpTo returns the chain from cert to ca through some of others, or nil if there is none.
// It checks signatures alone, so it says who may revoke a certificate, and never whether to trust it.
func ChainUpTo(ca, cert *x509.Certificate, others []*x509.Certificate) []*x509.Certificate {
	// The search is breadth first, and uses each of others once, so a cycle cannot keep it going.
	untried := others
	queue := [][]*x509.Certificate{{cert}}
	for len(queue) > 0 {
		chain := queue[0]
		queue = queue[1:]
		top := chain[len(chain)-1]
		if pemfile.HasSigned(ca, top) {
			return append(chain, ca)
		}
		var rest []*x509.Certificate
		for _, other := range untried {
			if pemfile.HasSigned(other, top) {
				queue = append(queue, append(slices.Clip(chain), other))
			} else {
				rest = append(rest, other)
			}
		}
		untried = rest
	}
	return nil
}

// ServesOneNode reports whether a CA's name constraints allow the identities of a single node.
func ServesOneNode(ca *x509.Certificate) bool {
	return len(ca.PermittedURIDomains) == 1 && !strings.HasPrefix(ca.PermittedURIDomains[0], ".")
}
