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

	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/policy"
)

// RecheckInterval is how often the files are checked for changes while confined identities are calling.
const RecheckInterval = time.Second

// readPatience is how long a call waits for a file to be read, before the last good content decides.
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

	// The files reload separately, so that a broken CA file cannot delay a revocation.
	// Each keeps its pointer until its content changes.
	roots      *watch.Value[*pemfile.Roots]
	denied     *watch.Value[*revocation.DenyList]
	denyParser revocation.DenyListCache

	// refreshing guards checked.
	refreshing sync.Mutex
	checked    time.Time

	// mu guards rule and the content that it was made from.
	mu         sync.Mutex
	rule       *admit.Rule
	ruleRoots  *pemfile.Roots
	ruleDenied *revocation.DenyList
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
	g.roots = &watch.Value[*pemfile.Roots]{
		Paths:  func() []string { return []string{c.CAFile} },
		Read:   g.readRoots,
		Report: g.report,
	}
	g.denied = &watch.Value[*revocation.DenyList]{
		Paths:  func() []string { return []string{c.DenyFile} },
		Read:   g.readDenyList,
		Report: g.report,
	}
	_, rootsErr := g.roots.Load()
	_, denyErr := g.denied.Load()
	if err := errors.Join(rootsErr, denyErr); err != nil {
		return nil, fmt.Errorf("guard: %w", err)
	}
	return g, nil
}

// IsConfined reports whether a presented chain must be checked by Admit. That is so if its leaf lacks
// clientAuth, and has the healthcert OID or a healthcert URI. The URI counts because, to
// crypto/x509, a leaf with no extended key usage is good for everything.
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
	roots, denied := g.roots.Get(), g.denied.Get()
	if roots != g.ruleRoots || denied != g.ruleDenied {
		g.rule = admit.NewRule(roots.Pool(), g.config.Allow, *denied)
		g.ruleRoots, g.ruleDenied = roots, denied
	}
	return g.rule, *roots
}

// refresh checks the files if it is time to. Calls that come meanwhile wait too, since
// after a quiet spell the content in memory may be far older than RecheckInterval.
func (g *Gate) refresh() {
	g.refreshing.Lock()
	defer g.refreshing.Unlock()
	if time.Since(g.checked) < RecheckInterval {
		return
	}
	g.checked = time.Now()
	_, _ = g.denied.Refresh(readPatience) // faults go to report
	_, _ = g.roots.Refresh(readPatience)
}

func (g *Gate) report(err error) {
	if err != nil {
		g.config.Log.Error("guard keeps the last good content of a file", "error", err)
	}
}

func (g *Gate) readRoots(last *pemfile.Roots) (*pemfile.Roots, error) {
	roots, err := pemfile.ReadRoots(g.config.CAFile)
	if err != nil {
		return nil, err
	}
	if last != nil && pemfile.SameCertificates(roots.Certs, last.Certs) {
		return last, nil
	}
	for _, skipped := range roots.Skipped {
		g.config.Log.Warn("guard does not trust a root", "error", skipped)
	}
	return &roots, nil
}

func (g *Gate) readDenyList(last *revocation.DenyList) (*revocation.DenyList, error) {
	if g.config.DenyFile == "" {
		return &revocation.DenyList{}, nil
	}
	denied, err := g.denyParser.Read(g.config.DenyFile)
	if err != nil {
		return nil, err
	}
	if last != nil && denied.Equal(*last) {
		return last, nil
	}
	return &denied, nil
}
