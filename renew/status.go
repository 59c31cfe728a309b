package renew

import (
	"context"
	"errors"
	"io/fs"
	"time"

	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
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
	// CAExpires is the earliest expiry above the leaf.
	CAExpires time.Time `json:"ca_expires,omitzero"`
	// NextRenewal is not in the future if renewal is due.
	NextRenewal time.Time `json:"next_renewal"`
	// HookPending is true until on_renew has succeeded for this certificate.
	HookPending bool `json:"hook_pending"`
	// LastError is the error of the last pass, or empty if it succeeded.
	LastError   string    `json:"last_error,omitempty"`
	LastErrorAt time.Time `json:"last_error_at,omitzero"`
	// Failures counts every failed pass.
	Failures uint64   `json:"failures"`
	Warnings []string `json:"warnings,omitempty"`
}

// Status reads the directory. It writes nothing and asks no CA.
func (r *Renewer) Status() Status {
	c := r.inspect()
	r.mu.Lock()
	record := r.history()
	r.mu.Unlock()
	s := Status{
		Name:        r.Name,
		URI:         r.Profile.Name.String(),
		Dir:         r.Dir,
		State:       Valid,
		Issued:      c.stored.Received,
		NextRenewal: c.due.UTC(),
		HookPending: c.hookPending,
		LastError:   record.LastError,
		LastErrorAt: record.LastErrorAt,
		Failures:    record.Failures,
		Warnings:    c.warnings(r.Profile.TTL),
	}
	if c.stored.Key != nil {
		s.Serial = string(denylist.SerialOf(c.stored.Leaf()))
		s.Expires = policy.Verified{Chain: c.stored.Chain}.NotAfter()
	}
	if ca := c.firstCAToExpire(); ca != nil {
		s.Expires, s.CAExpires = c.verified.NotAfter(), ca.NotAfter
	}
	if c.problem != nil {
		s.State, s.Problem = Invalid, c.problem.Error()
		switch {
		case errors.Is(c.problem, identitydir.ErrMissing):
			s.State = Missing
		case errors.Is(c.problem, fs.ErrPermission):
			s.State = Unreadable
		case !s.Expires.IsZero() && c.at.After(s.Expires):
			s.State = Expired
		}
	}
	return s
}

// record notes how a pass ended. A success after a success writes nothing.
func (r *Renewer) record(ctx context.Context, err error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return // being stopped is no failure
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	record := r.history()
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

func (r *Renewer) history() identitydir.Record {
	if r.unsaved != nil {
		return *r.unsaved
	}
	return r.dir().Record()
}
