// Package pki groups the certificate and key handling that healthcert, healthgate
// and healthprobe share. It has no code of its own: each program imports only the
// subpackages that it needs.
//
//   - pemfile reads and encodes certificates and keys.
//   - pemfile/keyfile reads a CA key that may be encrypted.
//   - pemfile/password decrypts what a password protects.
//   - identitydir reads and writes the directory that holds an identity.
//   - denylist reads the list of revoked serial numbers.
//   - denylist/denywriter adds entries to that list and drops expired ones.
//   - crl reads revocation lists, and the copies that a node stores.
//   - crl/crlwriter keeps a CA's own list in a file.
//   - delegate makes an intermediate CA whose certificates Nomad does not accept.
//   - caconfig generates the Vault and step-ca config for issuing identities.
//   - devca makes throwaway certificates: for "bootstrap --dev", to try a delegate, and for tests.
package pki
