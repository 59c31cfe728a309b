package renew

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

// A State says whether an identity can be used.
type State string

// The states.
const (
	Valid   State = "valid"
	Missing State = "missing"
	Expired State = "expired"
	// Invalid is an identity that is damaged, revoked, misnamed or from another CA.
	Invalid State = "invalid"
	// Unreadable is an identity whose key this user may not read, so nothing is known of it.
	Unreadable State = "unreadable"
)

// Status describes an identity. Its JSON is what "healthcert status --json" prints.
type Status struct {
	Name  string `json:"name"`
	URI   string `json:"uri"`
	Dir   string `json:"dir"`
	State State  `json:"state"`
	// Problem says why the state is not Valid.
	Problem string `json:"problem,omitempty"`
	// Serial is in hex.
	Serial string `json:"serial,omitempty"`
	// Issued is when the certificate was received.
	Issued time.Time `json:"issued,omitzero"`
	// Expires is the earliest expiry in the chain.
	Expires time.Time `json:"expires,omitzero"`
	// CAExpires is the earliest expiry of the CAs in the chain.
	CAExpires time.Time `json:"ca_expires,omitzero"`
	// NextRenewal is when renewal is due. It is now or earlier if it is due already.
	NextRenewal time.Time `json:"next_renewal"`
	// HookPending is true until on_renew has succeeded for this certificate.
	HookPending bool `json:"hook_pending"`
	// LastError is the error of the last attempt to issue or to run the hook, or empty if it succeeded.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Failures counts every failed attempt.
	Failures uint64   `json:"failures"`
	Warnings []string `json:"warnings,omitempty"`
	// LiveSerials are Serial and those of the earlier certificates, newest first, as far as
	// they have neither expired nor been revoked. Each of them opens a gate.
	LiveSerials []string `json:"live_serials,omitempty"`
}

// Status reports the identity's state from the files on disk. It writes nothing and contacts no CA.
// It needs no Issuer, and warns if there is none. Without another required field, the state is Invalid.
func (r *Renewer) Status() Status {
	if len(r.unsetFields()) > 0 {
		return Status{Name: r.Name, Dir: r.Dir, State: Invalid, Problem: r.checkFields().Error()}
	}
	s := r.inspect()
	r.mu.Lock()
	record := r.loadRecord()
	r.mu.Unlock()
	status := Status{
		Name:        r.Name,
		URI:         r.Profile.Name.String(),
		Dir:         r.Dir,
		State:       Valid,
		Issued:      s.stored.Received,
		NextRenewal: s.due.UTC(),
		HookPending: s.hookPending,
		LastError:   record.LastError,
		LastErrorAt: record.LastErrorAt,
		Failures:    record.Failures,
		Warnings:    s.warnings(r.Profile.TTL),
	}
	if err := r.checkFields(); err != nil {
		status.Warnings = append(status.Warnings, err.Error())
	}
	if s.stored.Key != nil {
		status.Serial = string(revocation.SerialOf(s.stored.Leaf()))
		status.Expires = policy.Verified{Chain: s.stored.Chain}.NotAfter()
	}
	status.LiveSerials = r.liveSerials(s)
	if warning := s.stored.ForgottenWarning(s.at); warning != "" {
		status.Warnings = append(status.Warnings, warning)
	}
	if ca := s.firstCAToExpire(); ca != nil {
		status.Expires, status.CAExpires = s.verified.NotAfter(), ca.NotAfter
	}
	if s.problem != nil {
		status.State = unusableState(s, status.Expires)
		status.Problem = s.problem.Error()
	}
	return status
}

// liveSerials returns the serials of the identity's certificates that are neither expired nor revoked.
func (r *Renewer) liveSerials(s snapshot) (serials []string) {
	for _, e := range s.stored.Live(s.at) {
		if !s.at.After(e.Expires) && !r.isRevoked(s, e) {
			serials = append(serials, string(e.Serial))
		}
	}
	return serials
}

// unusableState returns the state of an identity that has a problem. expires is zero if it is unknown.
func unusableState(s snapshot, expires time.Time) State {
	switch {
	case errors.Is(s.problem, identitydir.ErrMissing):
		return Missing
	case errors.Is(s.problem, fs.ErrPermission):
		return Unreadable
	case !expires.IsZero() && s.at.After(expires):
		return Expired
	}
	return Invalid
}

// recordResult saves a pass's error for Status, or clears the last one. If there is none to clear, it writes nothing.
func (r *Renewer) recordResult(ctx context.Context, err error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return // a shutdown does not count as a failure
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	record := r.loadRecord()
	switch {
	case err != nil:
		record.LastError, record.LastErrorAt = err.Error(), now().UTC()
		record.Failures++
	case record.LastError == "":
		return
	default:
		record.LastError, record.LastErrorAt = "", time.Time{}
	}
	r.unsaved = nil
	if r.dir().SetRecord(record) != nil {
		r.unsaved = &record
	}
}

// loadRecord returns the record of failures. The caller holds r.mu.
func (r *Renewer) loadRecord() identitydir.Record {
	if r.unsaved != nil {
		return *r.unsaved
	}
	return r.dir().Record()
}
