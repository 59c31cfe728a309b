// Package pki groups the certificate and key handling that healthcert, healthgate
// and healthprobe share. It has no code of its own: each program imports only the
// subpackages that it needs.
//
//   - pemfile reads, makes and encodes certificates and keys.
//   - pemfile/keyfile reads a key that may be encrypted. Only healthcert links it.
//   - identitydir reads and writes the directory that holds an identity.
//   - revocation keeps the deny list and the entries of CRLs, and reads and writes CRLs.
//   - delegate makes an intermediate CA whose certificates Nomad does not accept.
package pki
