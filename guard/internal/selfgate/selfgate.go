// Package selfgate holds what guard and grpcguard share. It verifies a confined
// identity by healthgate's rule, and any other client by the server's own TLS
// config. It is internal because its TLS config is safe only together with a
// check of every request.
package selfgate

import (
	"cmp"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

// RecheckInterval is how often the files are checked for changes while confined identities are calling.
const RecheckInterval = time.Second

// readPatience is how long a call waits for a file to be read, before it is judged by the last good content.
const readPatience = 400 * time.Millisecond

// Config has the fields of guard.Config, which documents them.
type Config struct {
	CAFile   string
	Allow    []policy.Name
	DenyFile string
	Log      *slog.Logger
}

// A Gate decides which clients a server accepts. It checks its files for changes
// only when a confined identity calls, so it has no goroutine to stop, and
// ordinary clients never wait for the disk.
type Gate struct {
	config Config
	// chains holds what the handshake verified; see saveChains.
	chains sync.Map

	// refreshing guards checked.
	refreshing       sync.Mutex
	checked          time.Time
	caFile, denyFile watchedFile
	denyParser       revocation.DenyListCache

	// mu guards the rest, and is never held while a file is read.
	mu          sync.Mutex
	roots       pemfile.Roots
	denied      revocation.DenyList
	currentRule *admit.Rule
}

// A watchedFile is read in the background, so that one which hangs holds up neither a caller nor the other file.
type watchedFile struct {
	worker stall.Worker
	files  watch.Files // used only by the worker's jobs
}

// New reads the files for the first time.
func New(c Config) (*Gate, error) {
	switch {
	case c.CAFile == "":
		return nil, errors.New("guard: CAFile is required")
	case len(c.Allow) == 0:
		return nil, errors.New("guard: Allow is empty, so no identity could call; add its name")
	case slices.Contains(c.Allow, policy.Name{}):
		return nil, errors.New("guard: Allow has a zero Name; make each with policy.NewName or policy.ParseName")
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

// IsConfined reports whether a presented chain must be checked by Admit. That is so if its leaf has the healthcert OID
// or a healthcert URI, and lacks clientAuth. To crypto/x509, a leaf with no extended key usage is good for everything.
func IsConfined(chain []*x509.Certificate) bool {
	if len(chain) == 0 || slices.Contains(chain[0].ExtKeyUsage, x509.ExtKeyUsageClientAuth) {
		return false
	}
	return slices.ContainsFunc(chain[0].UnknownExtKeyUsage, policy.OID().Equal) ||
		slices.ContainsFunc(chain[0].URIs, func(uri *url.URL) bool { return uri.Scheme == "healthcert" })
}

// Admit returns an error unless the chain is an allowed identity under the current roots and deny list.
func (g *Gate) Admit(chain []*x509.Certificate) error {
	g.refresh()
	rule, _ := g.current()
	_, err := rule.Admit(chain, time.Now())
	return err
}

func (g *Gate) current() (*admit.Rule, pemfile.Roots) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.currentRule == nil {
		g.currentRule = admit.NewRule(g.roots.Pool(), g.config.Allow, g.denied)
	}
	return g.currentRule, g.roots
}

// refresh looks at the files if it is time to. Calls that come meanwhile wait too, since
// after a quiet spell the content in memory may be far older than RecheckInterval.
func (g *Gate) refresh() {
	g.refreshing.Lock()
	defer g.refreshing.Unlock()
	if time.Since(g.checked) >= RecheckInterval {
		g.checked = time.Now()
		// The files reload separately, so that a broken CA file cannot delay a revocation.
		g.reloadIfChanged(&g.denyFile, g.config.DenyFile, g.loadDenyList)
		g.reloadIfChanged(&g.caFile, g.config.CAFile, g.loadRoots)
	}
}

func (g *Gate) reloadIfChanged(f *watchedFile, path string, load func() error) {
	f.worker.Do(readPatience, func() {
		if changed, err := f.files.Follow(load, path); changed && err != nil {
			g.config.Log.Error("guard keeps the last good content of a file", "error", err)
		}
	})
}

func (g *Gate) loadRoots() error {
	roots, err := pemfile.ReadRoots(g.config.CAFile)
	g.mu.Lock()
	defer g.mu.Unlock()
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
	denied, err := g.denyParser.Read(g.config.DenyFile)
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil && !denied.Equal(g.denied) {
		g.denied, g.currentRule = denied, nil
	}
	return err
}
