// Package selfgate is what guard and grpcguard share: it tells a confined
// identity from an ordinary client, and judges each by its own rule. It is
// internal because its TLS config is safe only together with a check of every request.
package selfgate

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// Recheck is the longest time between two looks at the files.
const Recheck = time.Second

// Config has the fields of guard.Config, which documents them.
type Config struct {
	CAFile   string
	Allow    []policy.Name
	DenyFile string
	Log      *slog.Logger
}

// A Gate follows its files when a confined identity calls, so it has no
// goroutine to stop, and ordinary clients never wait for a disk.
type Gate struct {
	config Config
	// chains holds what the handshake verified; see remember.
	chains sync.Map

	mu          sync.Mutex
	checked     time.Time
	caFile      watch.Files
	denyFile    watch.Files
	roots       pemfile.Roots
	denied      denylist.List
	currentRule *admit.Rule
}

// New reads the files for the first time.
func New(c Config) (*Gate, error) {
	switch {
	case c.CAFile == "":
		return nil, errors.New("guard: CAFile is required")
	case len(c.Allow) == 0:
		return nil, errors.New("guard: Allow is empty, so no identity could call; add its name")
	}
	for _, name := range c.Allow {
		if name.Role() != policy.Health {
			return nil, fmt.Errorf("guard: %s in Allow does not have the role %q", name, policy.Health)
		}
	}
	c.Allow, c.Log = slices.Clone(c.Allow), cmp.Or(c.Log, slog.Default())
	g := &Gate{config: c}
	if err := errors.Join(g.loadRoots(), g.loadDenyList()); err != nil {
		return nil, fmt.Errorf("guard: %w", err)
	}
	return g, nil
}

// Confined reports whether a presented chain is to be judged by Admit, which is
// so for every leaf that has the OID and could not pass for an ordinary client.
func Confined(chain []*x509.Certificate) bool {
	return len(chain) > 0 && slices.ContainsFunc(chain[0].UnknownExtKeyUsage, policy.OID().Equal) &&
		!slices.Contains(chain[0].ExtKeyUsage, x509.ExtKeyUsageClientAuth)
}

// Admit applies the gate's rule as it stands now.
func (g *Gate) Admit(chain []*x509.Certificate) error {
	rule, _ := g.current()
	_, err := rule.Admit(chain, time.Now())
	return err
}

func (g *Gate) current() (*admit.Rule, pemfile.Roots) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if time.Since(g.checked) >= Recheck {
		g.checked = time.Now()
		// Apart, because a broken CA file must not delay a revocation.
		g.follow(&g.caFile, g.config.CAFile, g.loadRoots)
		g.follow(&g.denyFile, g.config.DenyFile, g.loadDenyList)
	}
	if g.currentRule == nil {
		g.currentRule = admit.NewRule(g.roots.Pool(), g.config.Allow, g.denied)
	}
	return g.currentRule, g.roots
}

func (g *Gate) follow(f *watch.Files, path string, load func() error) {
	if news, err := f.Follow(load, path); news && err != nil {
		g.config.Log.Error("guard keeps the last good content of a file", "error", err)
	}
}

func (g *Gate) loadRoots() error {
	roots, err := pemfile.ReadRoots(g.config.CAFile)
	if err == nil && !pemfile.SameCertificates(roots.Certs, g.roots.Certs) {
		g.roots, g.currentRule = roots, nil
		for _, skipped := range roots.Skipped {
			g.config.Log.Warn("guard does not trust a root", "error", skipped)
		}
	}
	return err
}

func (g *Gate) loadDenyList() error {
	if g.config.DenyFile == "" {
		return nil
	}
	denied, err := denylist.Read(g.config.DenyFile)
	if err == nil && !denied.Equal(g.denied) {
		g.denied, g.currentRule = denied, nil
	}
	return err
}
