package renewer

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// CheckNoneMissed returns an error if damage hides certificates that a revocation should have covered: those of
// the identity with the given label, or with reuse_key those of an identity that has one of the entries.
// Call it before a successor is issued, which mends the damage. What was lost to earlier damage is only a warning.
func CheckNoneMissed(c *config.Config, label string, entries []revocation.Entry, log *slog.Logger) (missed error) {
	isRevoked := func(e revocation.Entry) bool {
		return slices.ContainsFunc(entries, func(revoked revocation.Entry) bool { return revoked.Serial == e.Serial })
	}
	for _, id := range c.Identities {
		if id.Label != label && !id.ReuseKey {
			continue
		}
		stored, _ := identitydir.Dir{Path: id.Dir}.Read() // a damaged identity still returns its readable parts
		if id.Label != label && !slices.ContainsFunc(stored.Live(time.Now()), isRevoked) {
			continue
		}
		if warning := stored.ForgottenWarning(time.Now()); warning != "" {
			log.Warn(warning, "identity", id.Label)
		}
		if stored.Unlisted != nil {
			missed = errors.Join(missed, fmt.Errorf(`identity %q may have other certificates that are still valid, and they were not revoked: %w. The renewer's log has their serials, for "healthcert revoke --serial"`, id.Label, stored.Unlisted))
		}
	}
	return missed
}
