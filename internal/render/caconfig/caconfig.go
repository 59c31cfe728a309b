// Package caconfig turns the certificate profile into a Vault role and policy or a
// step-ca template, so that the CA enforces the same rules that the renewer checks.
package caconfig

import (
	"crypto/x509"
	"fmt"
	"strings"
	"time"

	"github.com/healthcert/healthcert/policy"
)

// A Grant describes the certificates that a CA should allow each node to get.
type Grant struct {
	// Names has one name for each role. Their node is ignored unless Binding is OneNode.
	Names []policy.Name
	// TTL is the longest lifetime allowed.
	TTL time.Duration
	// Binding says where the CA learns which node is asking.
	Binding Binding
	// Parameter is the Vault identity parameter for FromCredential, by default DefaultParameter.
	Parameter string
	// VaultIssuer is the name or ID of the mount's issuer that signs. Without it, the default one does.
	VaultIssuer string
	// Revoke lets nodes revoke in the Vault policy. Each can then revoke every certificate of the mount.
	Revoke bool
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

// uriWithNode returns a name's URI with the node replaced, usually by a pattern or a placeholder.
func uriWithNode(name policy.Name, node string) string {
	return strings.Replace(name.String(), "://"+name.Node(), "://"+node, 1)
}

// usages holds a certificate's key usages and extended key usages, named as both CAs name them.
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

// certificate returns the profile as a certificate, for the fields that every identity shares.
func (g Grant) certificate() *x509.Certificate {
	return policy.Profile{Name: g.Names[0], TTL: g.TTL}.Template(time.Time{})
}

// Seconds formats a lifetime in whole seconds, as in "3600s".
func Seconds(d time.Duration) string { return fmt.Sprintf("%ds", d/time.Second) }
