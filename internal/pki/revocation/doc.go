// Package revocation holds what a node refuses. That comes from two places:
//
//   - The deny list is a text file of serials, which root on the node edits.
//   - The store holds the entries of every certificate revocation list (CRL) that the node has
//     verified, under the key that signed them. Entries only add up: no CRL can take one away.
//
// The gate reads both, with denylist.go and store.go, and parses no CRL. The renewer verifies
// CRLs with crl.go, and adds their entries with store_edit.go. crlfile.go writes a CA's own CRL.
package revocation
