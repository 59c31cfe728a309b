package gate

import (
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

var errOwnNodeOnly = errors.New("other hosts' identities are refused until the revocations are known")

// A storeRule refuses what the store lists. Where the store may be missing entries, it also
// refuses other hosts. The node's own checker still gets in, so the agent stays in DNS.
type storeRule struct {
	store  revocation.Store
	config *gateconfig.Settings
}

// Check implements admit.RevocationList.
func (r storeRule) Check(chain []*x509.Certificate) error {
	if err := r.store.Check(chain); err != nil {
		return err
	}
	if r.isOwn(chain[0]) {
		return nil
	}
	if r.config.HasRevocationBlock && !r.store.WasRead() {
		return fmt.Errorf("%w: the gate cannot read %s", errOwnNodeOnly, r.config.StoreDir())
	}
	if err := r.store.CheckComplete(chain); err != nil {
		return fmt.Errorf("%w: %w", errOwnNodeOnly, err)
	}
	return nil
}

// isOwn reports whether a verified identity names this node.
func (r storeRule) isOwn(identity *x509.Certificate) bool {
	own, err := policy.NewName(r.config.Node, r.config.Agent.Region.String(), policy.Health)
	return err == nil && strings.EqualFold(identity.URIs[0].Host, own.Host())
}

func storePaths(c *gateconfig.Settings) []string {
	paths, _ := revocation.StoreFiles(c.StoreDir()) // readStore reports the same error
	return append(paths, c.StoreDir())
}

func readStore(c *gateconfig.Settings, last *revocation.Store) (*revocation.Store, error) {
	store, err := last.Reload(c.StoreDir())
	next := last
	if store.Digest() != last.Digest() {
		next = &store
	}
	if notMigrated := store.CheckMigrated(); notMigrated != nil {
		command := "healthcert renew --once"
		if c.Path != gateconfig.DefaultPath {
			command = fmt.Sprintf("healthcert --config %s renew --once", c.Path)
		}
		return next, errors.Join(err, fmt.Errorf("%w: %w; as root, run: %s", errOwnNodeOnly, notMigrated, command))
	}
	return next, err
}
