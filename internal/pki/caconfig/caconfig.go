// Package caconfig writes the profile in the terms of Vault and step-ca, so
// that the CA enforces what the renewer checks.
package caconfig

import (
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"github.com/healthcert/healthcert/policy"
)

// A Grant is what a CA is to let each node have.
type Grant struct {
	// Names has one name for each role. Their node counts only with OneNode.
	Names []policy.Name
	// TTL is the longest life.
	TTL time.Duration
	// Binding says where the CA learns which node is asking.
	Binding Binding
	// Parameter is the Vault identity parameter for FromCredential, by default DefaultParameter.
	Parameter string
}

// A Binding is how a CA ties a credential to a node.
type Binding int

// The bindings.
const (
	// FromCredential takes the node from what the CA knows of the credential.
	FromCredential Binding = iota
	// OneNode allows only the node of Grant.Names.
	OneNode
	// AnyNode lets a credential name every node of the region.
	AnyNode
)

// uri spells a name with a pattern or a placeholder in its node's place.
func uri(name policy.Name, node string) string {
	return strings.Replace(name.String(), "://"+name.Node(), "://"+node, 1)
}

// usages are a certificate's, in the words that both CAs use for them.
type usages struct{ key, extended []string }

func usagesOf(cert *x509.Certificate) (u usages) {
	for bit := x509.KeyUsageDigitalSignature; bit <= x509.KeyUsageDecipherOnly; bit <<= 1 {
		if cert.KeyUsage&bit != 0 {
			u.key = append(u.key, bit.String())
		}
	}
	for _, oid := range cert.UnknownExtKeyUsage {
		u.extended = append(u.extended, oid.String())
	}
	return u
}

func (g Grant) certificate() *x509.Certificate {
	return policy.Profile{Name: g.Names[0], TTL: g.TTL}.Template(time.Time{})
}

// Seconds spells a lifetime as both CAs read it.
func Seconds(d time.Duration) string { return fmt.Sprintf("%ds", d/time.Second) }
