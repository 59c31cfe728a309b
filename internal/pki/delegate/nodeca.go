package delegate

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"time"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// nodeCALifetime is longer than a machine lasts. A node CA can be replaced at any time, since only its node trusts it.
const nodeCALifetime = 20 * 365 * 24 * time.Hour

// NewNodeCA makes a CA that has the limits of one node's delegate, and signs itself.
// It needs no other CA's key, and nothing trusts it but the gate that is told to.
func NewNodeCA(name policy.Name, now time.Time) (pemfile.Pair, error) {
	key, err := pemfile.NewKey()
	if err != nil {
		return pemfile.Pair{}, err
	}
	template := Request{Scope: NodeScope(name), TTL: nodeCALifetime}.template(now)
	template.Subject.CommonName = "healthcert node CA"
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return pemfile.Pair{}, fmt.Errorf("signing the node CA: %w", err)
	}
	cert, err := x509.ParseCertificate(der)
	return pemfile.Pair{Chain: []*x509.Certificate{cert}, Key: key}, err
}

// IsNodeCA reports whether cert is one that NewNodeCA makes.
func IsNodeCA(cert *x509.Certificate) bool { return Is(cert) && pemfile.IsRoot(cert) }
