// Package policy defines a confined identity: a certificate from the agent CA that
// is good only for the routes of one role. It holds the identity's name, its role,
// and the certificate profile that every CA must produce and every gate requires.
// It does no I/O and imports only the standard library.
package policy
