// Package pki groups the certificate and key handling that healthcert, healthgate
// and healthprobe share. It has no code of its own: each program imports only the
// subpackages that it needs.
//
//   - pemfile reads and encodes certificates and keys.
//   - pemfile/keyfile reads a CA key that may be encrypted.
//   - pemfile/password decrypts what a password protects.
//   - identitydir reads and writes the directory that holds an identity.
//   - revocation keeps the deny list and the entries of CRLs, and reads and writes CRLs.
//   - delegate makes an intermediate CA whose certificates Nomad does not accept.
//   - caconfig generates the Vault and step-ca config for issuing identities.
//   - devca makes throwaway certificates: for "bootstrap --dev", to try a delegate, and for tests.
package pki
