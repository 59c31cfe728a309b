// Package policy defines a confined identity: a certificate from the agent CA that
// is good only for the routes of one role. It holds the identity's name, its role,
// and the certificate profile that every CA must produce and every gate requires.
// It does no I/O and imports only the standard library.
//
// # The certificate
//
// A confined identity has:
//
//   - one extended key usage, the private [OID]
//   - one alternative name, the URI healthcert://<node>.<region>.nomad/<role>
//   - the common name [CommonName]
//   - the key usage digitalSignature, and no right to sign certificates
//
// It lacks clientAuth, so it fails the handshake with Nomad on both the HTTP port and the RPC port.
// The node is in the URI's host because X.509 name constraints bind no other part of a URI.
//
// One [Profile] yields the certificate's template, the check of every CA's
// answer, the Vault role and the step-ca template, so these cannot disagree.
//
// # The delegate
//
// A delegate is an intermediate CA with path length 0, whose only extended key usage is the OID.
// Its name constraints permit one node's URI host or one region's, the DNS name "invalid" and the address
// 0.0.0.0. A node that holds its own delegate can therefore renew by itself, can name no other
// node, and never keeps the agent CA's key.
//
// Go and OpenSSL let no leaf have a usage that a CA above it lacks, so they accept no leaf of
// a delegate for clientAuth. Java lacks that rule. So a delegate whose key healthcert makes also has the [Seal].
//
// No delegate can exist under a CA with path length 0. Another CA must then sign the identities,
// or that CA must sign them itself. A node CA is a delegate that signs itself, and that only
// its own node's gate trusts.
package policy
