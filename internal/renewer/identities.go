package renewer

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"log/slog"
	"math/big"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
	"github.com/healthcert/healthcert/renew"
)

// Identities holds the renewers for some or all of a config's identities.
type Identities struct {
	config   *config.Config
	renewers []*renew.Renewer
	crls     *crlsync.Mirror
	log      *slog.Logger
}

// New returns the identities with the given labels, or all if no label is given.
func New(c *config.Config, log *slog.Logger, labels ...string) (*Identities, error) {
	identities, err := c.Select(labels...)
	if err != nil {
		return nil, err
	}
	ids := &Identities{config: c, crls: crlsync.New(c, log), log: log}
	ca, err := NewIssuer(c, log)
	if err != nil {
		return nil, err
	}
	for _, id := range identities {
		ids.renewers = append(ids.renewers, &renew.Renewer{
			Name: id.Label, Profile: id.Profile, Issuer: ca,
			CAFile: c.Agent.CAFile, IdentityCAFile: cmp.Or(c.NodeCAFile, c.IdentityCAFile),
			DenyFile: c.Gate.DenyFile, IsRevoked: ids.isRevoked,
			Dir: id.Dir, Group: id.Group, ReuseKey: id.ReuseKey,
			OnRenew: id.OnRenew, OnRenewTimeout: id.OnRenewTimeout,
			Log: log,
		})
	}
	return ids, nil
}

func (ids *Identities) isRevoked(serial *big.Int, ca *x509.Certificate) bool {
	return ids.crls.Store().HasRevoked(serial, ca)
}

// An Outcome is the state of one identity after a call of Issue or Once.
type Outcome struct {
	renew.Status
	// Changed is true if the call issued a certificate.
	Changed bool
	Err     error
}

// Issue issues every identity now.
func (ids *Identities) Issue(ctx context.Context) ([]Outcome, error) {
	return ids.forEach(func(r *renew.Renewer) (bool, error) {
		start := time.Now()
		err := r.Issue(ctx)
		// If only on_renew failed, a certificate was issued all the same.
		issued := err == nil || r.Status().Issued.After(start)
		return issued, err
	})
}

// Once issues the identities that are due. It also fetches the CRLs, prunes the deny list and
// writes the metrics file, because a node that renews from a timer has no service to do so.
func (ids *Identities) Once(ctx context.Context) ([]Outcome, error) {
	migrateErr := ids.crls.Migrate(ctx)
	unknownSigner := slices.ContainsFunc(ids.crls.FetchAll(ctx), crlsync.Status.HasUnknownSigner)
	outcomes, err := ids.forEach(func(r *renew.Renewer) (bool, error) { return r.Once(ctx) })
	if unknownSigner && slices.ContainsFunc(outcomes, func(o Outcome) bool { return o.Changed }) {
		ids.crls.FetchAll(ctx) // the signer may be in the new chain
	}
	ids.crls.Tidy(ctx)
	for _, warning := range ids.crls.Warnings() {
		ids.log.Warn(warning)
	}
	ids.pruneDenyList(ctx)
	return outcomes, errors.Join(migrateErr, err, ids.writeTextfile())
}

// forEach runs work on all identities concurrently, so that a slow CA or hook for one does
// not delay the others.
func (ids *Identities) forEach(work func(*renew.Renewer) (bool, error)) ([]Outcome, error) {
	outcomes := make([]Outcome, len(ids.renewers))
	var group sync.WaitGroup
	for i, r := range ids.renewers {
		group.Go(func() {
			changed, err := work(r)
			outcomes[i] = Outcome{Status: r.Status(), Changed: changed, Err: err}
		})
	}
	group.Wait()
	var errs []error
	for _, o := range outcomes {
		errs = append(errs, o.Err)
		for _, warning := range o.Warnings {
			ids.log.Warn(warning, "identity", o.Name)
		}
	}
	return outcomes, errors.Join(errs...)
}

// Status describes every identity.
func (ids *Identities) Status() []renew.Status {
	statuses := make([]renew.Status, len(ids.renewers))
	for i, r := range ids.renewers {
		statuses[i] = r.Status()
	}
	return statuses
}

// Config returns the config that the identities are from.
func (ids *Identities) Config() *config.Config { return ids.config }

// CRLs returns the node's store of revocations, and its sources.
func (ids *Identities) CRLs() *crlsync.Mirror { return ids.crls }

// pruneDenyList drops expired entries from the deny list. A failure is only a warning,
// because an expired entry does no harm.
func (ids *Identities) pruneDenyList(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if err := revocation.PruneDenyList(ctx, ids.config.Gate.DenyFile, time.Now()); err != nil {
		ids.log.Warn("cannot drop expired entries from the deny list", "error", err)
	}
}
