// Package issuer is the interface between renewal and a certificate authority.
// Its subpackages implement it. Of this module it imports only policy.
package issuer

import (
	"context"
	"crypto/x509"
	"math/big"
	"time"

	"github.com/healthcert/healthcert/policy"
)

// An Issuer signs a request and returns the leaf, then its intermediates. The
// caller must not trust them until Profile.Check accepts them. Sign may be
// called from several goroutines at once, and returns soon after ctx ends.
type Issuer interface {
	Sign(ctx context.Context, csr *x509.CertificateRequest, p policy.Profile) ([]*x509.Certificate, error)
}

// A Revoker is an Issuer whose CA keeps a record of revoked certificates.
type Revoker interface {
	Revoke(ctx context.Context, serial *big.Int) error
}

// A Describer is an Issuer that can say which CA signs a profile. Describe
// sends no request.
type Describer interface {
	Describe(p policy.Profile) Description
}

// A Description identifies a CA, both in messages and to the renewer.
type Description struct {
	// Name goes into messages, as in "Vault role healthcert-health".
	Name string
	// Fix tells the operator what to do when the CA's certificate does not match the profile.
	Fix string
	// ID changes when the CA does, which makes renewal due at once. It is stored
	// beside the certificate, so it must hold no secret. Empty means unknown.
	ID string
}

// A RetryAfterError is a failure in which the CA asked the client to wait for After before it tries again.
type RetryAfterError struct {
	Err   error
	After time.Duration
}

// Error returns the message of Err.
func (e *RetryAfterError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *RetryAfterError) Unwrap() error { return e.Err }

// A RevokeDeniedError means that the CA does not let this login revoke, so trying again will not help.
type RevokeDeniedError struct{ Err error }

// Error returns the message of Err.
func (e *RevokeDeniedError) Error() string { return e.Err.Error() }

// Unwrap returns Err.
func (e *RevokeDeniedError) Unwrap() error { return e.Err }
