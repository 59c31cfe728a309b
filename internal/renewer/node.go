package renewer

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/renew"
)

// A Node is some or all of a config's identities.
type Node struct {
	config   *config.Config
	issuer   issuer.Issuer
	renewers []*renew.Renewer
	log      *slog.Logger
}

// New returns the identities with the given labels, or all for none.
func New(c *config.Config, log *slog.Logger, labels ...string) (*Node, error) {
	identities, err := c.Select(labels...)
	if err != nil {
		return nil, err
	}
	n := &Node{config: c, log: log}
	if n.issuer, err = NewIssuer(c, log); err != nil {
		return nil, err
	}
	for _, id := range identities {
		n.renewers = append(n.renewers, &renew.Renewer{
			Name: id.Label, Profile: id.Profile, Issuer: n.issuer,
			CAFile: c.Agent.CAFile, DenyFile: c.Gate.DenyFile,
			Dir: id.Dir, Group: id.Group, ReuseKey: id.ReuseKey,
			OnRenew: id.OnRenew, OnRenewTimeout: id.OnRenewTimeout,
			Log: log,
		})
	}
	return n, nil
}

// An Outcome is where a pass left one identity.
type Outcome struct {
	renew.Status
	// Changed is true if the pass issued a certificate.
	Changed bool
	Err     error
}

// Issue issues every identity now.
func (n *Node) Issue(ctx context.Context) ([]Outcome, error) {
	return n.each(func(r *renew.Renewer) (bool, error) {
		start := time.Now()
		err := r.Issue(ctx)
		return err == nil || r.Status().Issued.After(start), err // the hook alone may have failed
	})
}

// Once issues what is due, and does the housekeeping that a timer relies on.
func (n *Node) Once(ctx context.Context) ([]Outcome, error) {
	outcomes, err := n.each(func(r *renew.Renewer) (bool, error) { return r.Once(ctx) })
	n.pruneDenyList(ctx)
	return outcomes, errors.Join(err, n.writeTextfile())
}

// each works on all identities at once, so that one slow CA or hook holds up no other.
func (n *Node) each(work func(*renew.Renewer) (bool, error)) ([]Outcome, error) {
	outcomes := make([]Outcome, len(n.renewers))
	var group sync.WaitGroup
	for i, r := range n.renewers {
		group.Go(func() {
			changed, err := work(r)
			outcomes[i] = Outcome{r.Status(), changed, err}
		})
	}
	group.Wait()
	var errs []error
	for _, o := range outcomes {
		errs = append(errs, o.Err)
		for _, warning := range o.Warnings {
			n.log.Warn(warning, "identity", o.Name)
		}
	}
	return outcomes, errors.Join(errs...)
}

// Status describes every identity.
func (n *Node) Status() []renew.Status {
	statuses := make([]renew.Status, len(n.renewers))
	for i, r := range n.renewers {
		statuses[i] = r.Status()
	}
	return statuses
}

// pruneDenyList only warns: an entry too many does no harm.
func (n *Node) pruneDenyList(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	if err := denylist.Prune(ctx, n.config.Gate.DenyFile, time.Now()); err != nil {
		n.log.Warn("cannot drop expired entries from the deny list", "error", err)
	}
}
