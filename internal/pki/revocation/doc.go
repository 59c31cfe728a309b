// Package revocation holds what a node refuses. That comes from two places:
//
//   - The deny list is a text file of serials, which root on the node edits.
//   - The store holds the entries of every certificate revocation list (CRL) that the node has
//     verified, under the key that signed them. Entries only add up: no CRL can take one away.
//
// The gate reads both, with denylist.go and store.go, and parses no CRL. The renewer verifies
// CRLs with crl.go, and adds their entries with store_edit.go. crlfile.go writes a CA's own CRL.
//
// Full, delta, partitioned, older and expired CRLs all add their entries, and only "revoke --forget" removes
// one. So a certificate that was put on hold stays revoked, and removeFromCRL in a delta does nothing.
//
// A CRL must be of version 1 or 2. It must be signed with RSA, ECDSA or Ed25519, and not with MD5,
// SHA-224 or SHA-3. RSA-PSS needs a salt as long as the hash. These limits on algorithms are those of crypto/x509.
//
// TestRandomHistoriesNeverLiftARevocation in test/revocation holds these rules against a model. It plays random
// histories on a real renewer and gate: every kind of CRL, forged ones too, changed sources, "down --purge",
// "--forget", restarts and kill -9. After each step the gate must refuse exactly what the model says, and between
// steps it must never admit what it has refused. The flag -histories plays more than three.
package revocation
