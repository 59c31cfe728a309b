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
	lockTimeout   = 10 * time.Second
	revokeTimeout = time.Minute
)

// EntriesForIdentity returns the deny list entries that revoke an identity: its current
// certificate, then its earlier ones that have not expired. It works even if some of the
// identity's files are damaged.
func EntriesForIdentity(id config.Identity) ([]revocation.Entry, error) {
	stored, err := identitydir.Dir{Path: id.Dir}.Read()
	if errors.Is(err, fs.ErrPermission) {
		return nil, fmt.Errorf("%w; run this as root", err)
	} else if stored.Key == nil {
		return nil, fmt.Errorf("identity %q has no certificate to revoke: %w. If you know its serial, use --serial", id.Label, err)
	}
	return stored.Live(time.Now()), nil
}

// EntriesForSerial returns the deny list entries that revoke a serial. The first is for
// the serial itself, with an expiry if this node has the certificate. Under reuse_key the
// identity's other certificates follow, because whoever has the key could present those
// too.
func EntriesForSerial(c *config.Config, serial revocation.Serial) ([]revocation.Entry, error) {
	roots, _ := pemfile.ReadRoots(c.Agent.CAFile) // an unreadable file must not stop a revocation
	if slices.ContainsFunc(roots.Certs, func(root *x509.Certificate) bool { return revocation.SerialOf(root) == serial }) {
		return nil, fmt.Errorf("%s is the serial of a root in %s, and denying it would refuse every identity; to stop trusting a root, remove it from that file", serial, c.Agent.CAFile)
	}
	var signers []*x509.Certificate
	if l := c.Issuer.Local; l != nil {
		signers, _ = pemfile.Certificates(l.CertFile)
	}
	for _, id := range c.Identities {
		stored, _ := identitydir.Dir{Path: id.Dir}.Read() // a damaged identity still returns its readable parts
		live := stored.Live(time.Now())
		if i := slices.IndexFunc(live, func(e revocation.Entry) bool { return e.Serial == serial }); i >= 0 {
			if live[0], live[i] = live[i], live[0]; !id.ReuseKey {
				live = live[:1]
			}
			return live, nil
		}
		signers = append(signers, stored.Chain...)
	}
	for _, cert := range signers {
		if revocation.SerialOf(cert) == serial {
			return []revocation.Entry{revocation.EntryOf(cert)}, nil
		}
	}
	return []revocation.Entry{{Serial: serial}}, nil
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

// RevokeAtCA revokes a serial at the CA. It returns false with no error if the issuer does
// not record revocations, as the local issuer does not.
func RevokeAtCA(ctx context.Context, c *config.Config, serial revocation.Serial, log *slog.Logger) (revoked bool, err error) {
	if c.Issuer.Source == nil || c.Issuer.Local != nil {
		return false, nil
	}
	ca, err := NewIssuer(c, log)
	revoker, ok := ca.(issuer.Revoker)
	if !ok {
		return false, err
	}
	ctx, cancel := context.WithTimeout(ctx, revokeTimeout)
	defer cancel()
	err = revoker.Revoke(ctx, serial.Int())
	return err == nil, err
}
