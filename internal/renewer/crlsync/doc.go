// Package crlsync fetches the CRLs that a config names, and adds their entries to the store that the gate reads.
//
// Nothing that a source sends can remove an entry. So a source that is forged, outdated, partial or out
// of reach can only hold back new revocations, and status.go says when that may be happening.
//
// Only a source that is Vault is shown a client certificate. For a Consul that demands one, a watch must write the
// CRL to a file. A value in Consul's KV holds at most 512 KiB, which is about 9,000 entries in PEM.
package crlsync
