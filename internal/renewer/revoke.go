package renewer

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/renewer/crlsync"
	"github.com/healthcert/healthcert/issuer"
)

const (
	// lockTimeout bounds the wait for the deny list's lock.
	lockTimeout = 10 * time.Second
	// revokeTimeout bounds a revocation at the CA.
	revokeTimeout = time.Minute
)

// EntriesForIdentity returns the deny list entries that revoke an identity: its current
// certificate, then its earlier ones that have not expired. It works even if some of the
// identity's files are damaged.
func EntriesForIdentity(id config.Identity) ([]revocation.Entry, error) {
	stored, err := identitydir.Dir{Path: id.Dir}.Read()
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this as root", err)
	}
	if stored.Key == nil {
		return nil, fmt.Errorf("identity %q has no certificate to revoke: %w. If you know its serial, use --serial",
			id.Label, err)
	}
	return stored.Live(time.Now()), nil
}

// EntriesForSerial returns the deny list entries that revoke a serial. The first is for
// the serial itself, with an expiry if this node has the certificate. Under reuse_key the
// identity's other certificates follow, because whoever has the key could present those
// too.
func EntriesForSerial(c *config.Config, serial revocation.Serial) ([]revocation.Entry, error) {
	roots, _ := pemfile.ReadRoots(c.Agent.CAFile) // an unreadable file must not stop a revocation
	hasSerial := func(cert *x509.Certificate) bool { return revocation.SerialOf(cert) == serial }
	if slices.ContainsFunc(roots.Certs, hasSerial) {
		return nil, fmt.Errorf("%s is the serial of a root in %s, and denying it would refuse every identity; "+
			"to stop trusting a root, remove it from that file", serial, c.Agent.CAFile)
	}
	var signers []*x509.Certificate
	if l := c.Issuer.Local; l != nil {
		signers, _ = pemfile.Certificates(l.CertFile)
	}
	for _, id := range c.Identities {
		stored, _ := identitydir.Dir{Path: id.Dir}.Read() // a damaged identity still returns its readable parts
		live := stored.Live(time.Now())
		if i := slices.IndexFunc(live, func(e revocation.Entry) bool { return e.Serial == serial }); i >= 0 {
			live[0], live[i] = live[i], live[0]
			if !id.ReuseKey {
				return live[:1], nil
			}
			return live, nil
		}
		signers = append(signers, stored.Chain...)
	}
	if i := slices.IndexFunc(signers, hasSerial); i >= 0 {
		return []revocation.Entry{revocation.EntryOf(signers[i])}, nil
	}
	return []revocation.Entry{{Serial: serial}}, nil
}

// CheckNoneMissed returns an error if damage hides certificates that a revocation should have covered.
// It checks the identity with the given label, and each identity with reuse_key that has one of the entries.
// Call it before a successor is issued, since issuing fixes the damage.
// Serials that were lost to earlier damage are only a warning.
func CheckNoneMissed(c *config.Config, label string, entries []revocation.Entry, log *slog.Logger) (missed error) {
	isRevoked := func(e revocation.Entry) bool {
		return slices.ContainsFunc(entries, func(revoked revocation.Entry) bool { return revoked.Serial == e.Serial })
	}
	for _, id := range c.Identities {
		isNamed := id.Label == label
		if !isNamed && !id.ReuseKey {
			continue
		}
		stored, _ := identitydir.Dir{Path: id.Dir}.Read() // a damaged identity still returns its readable parts
		if !isNamed && !slices.ContainsFunc(stored.Live(time.Now()), isRevoked) {
			continue
		}
		if warning := stored.ForgottenWarning(time.Now()); warning != "" {
			log.Warn(warning, "identity", id.Label)
		}
		if stored.Unlisted != nil {
			missed = errors.Join(missed, fmt.Errorf("identity %q may have other certificates that are still valid, "+
				`and they were not revoked: %w. The renewer's log has their serials, for "healthcert revoke --serial"`,
				id.Label, stored.Unlisted))
		}
	}
	return missed
}

// Deny puts entries on this node's deny list.
func Deny(ctx context.Context, c *config.Config, entries []revocation.Entry) error {
	ctx, cancel := context.WithTimeout(ctx, lockTimeout)
	defer cancel()
	return revocation.Deny(ctx, c.Gate.DenyFile, entries...)
}

// Forget takes serials out of this node's store and off its deny list. It is an error if one was in neither.
func Forget(ctx context.Context, c *config.Config, serials []revocation.Serial, log *slog.Logger) (
	forgotten []revocation.Serial, err error,
) {
	denied, err := revocation.ReadDenyList(c.Gate.DenyFile)
	if err != nil {
		return nil, err
	}
	stored, err := crlsync.New(c, log).Forget(ctx, serials)
	if err != nil {
		return nil, err
	}
	isDenied := func(serial revocation.Serial) bool { return denied.Has(revocation.Entry{Serial: serial}) }
	if slices.ContainsFunc(serials, isDenied) {
		ctx, cancel := context.WithTimeout(ctx, lockTimeout)
		defer cancel()
		if err := revocation.Undeny(ctx, c.Gate.DenyFile, serials); err != nil {
			return nil, err
		}
	}
	for _, serial := range serials {
		if isDenied(serial) || slices.Contains(stored, serial) {
			forgotten = append(forgotten, serial)
		} else {
			err = errors.Join(err, fmt.Errorf("%s is not revoked on this node; "+
				"if the gate refuses a certificate, its log names the serial that is", serial))
		}
	}
	return forgotten, err
}

// RevokeAtCA revokes a serial at the CA, and reports whether it did. An issuer that
// records no revocations, such as the local one, is not an error.
func RevokeAtCA(ctx context.Context, c *config.Config, serial revocation.Serial, log *slog.Logger) (bool, error) {
	if c.Issuer.Source == nil || c.Issuer.Local != nil {
		return false, nil
	}
	ca, err := NewIssuer(c, log)
	if err != nil {
		return false, err
	}
	revoker, ok := ca.(issuer.Revoker)
	if !ok {
		return false, nil
	}
	ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
	defer cancel()
	err = revoker.Revoke(ctx, serial.Int())
	return err == nil, err
}
