package gate

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/gate/keycopy"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// state is what requests see. A reload replaces it whole.
type state struct {
	rule *admit.Rule
	tls  *tls.Config
}

// A part is a group of files that reloads on its own, so that a bad certificate cannot delay a revocation.
type part string

const (
	configPart      part = "config"
	credentialsPart part = "certificate"
	identityCAPart  part = "identity_ca"
	nodeCAPart      part = "node_ca"
	denyPart        part = "deny_list"
	crlPart         part = "crl"
)

// A watchedPart loads one part in the background, so that a file which hangs holds up no other.
type watchedPart struct {
	name  part
	paths func(*gateconfig.Settings) []string
	load  func(*gateconfig.Settings) error

	worker stall.Worker
	files  watch.Files // used only by the worker's jobs
	// stale asks for a load even if the files look the same.
	stale atomic.Bool
}

// files holds the last good content of each part.
type files struct {
	configPath string
	copies     string
	denyParser revocation.DenyListCache

	// mu guards the rest, and is never held while a file is read. Only a part's own
	// load changes its content, so that load may read the content without the lock.
	mu     sync.Mutex
	config *gateconfig.Settings
	creds  credentials
	// identityCAs and nodeCA may sign identities. They are never used to verify the agent.
	identityCAs, nodeCA caFile
	denied              revocation.DenyList
	store               revocation.Store
	// changed is set when a part has new content, until it is published.
	changed bool
}

// set gives a part new content.
func (f *files) set(assign func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	assign()
	f.changed = true
}

func (f *files) currentConfig() *gateconfig.Settings {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.config
}

type credentials struct {
	pair  pemfile.Pair
	roots []*x509.Certificate
	names []string
	// client is the TLS config for connections to the agent, made from the fields above.
	client *tls.Config
}

// watchedParts returns the parts. The config comes first, since it names the others' files.
func (g *Gate) watchedParts() []*watchedPart {
	type config = *gateconfig.Settings
	return []*watchedPart{
		{name: configPart, load: g.loadConfig, paths: func(config) []string { return []string{g.files.configPath} }},
		{name: denyPart, load: g.loadDenyList, paths: func(c config) []string { return []string{c.Gate.DenyFile} }},
		{name: crlPart, load: g.loadStore, paths: func(c config) []string {
			paths, _ := revocation.StoreFiles(c.StoreDir()) // loadStore reports the same
			return append(paths, c.StoreDir())
		}},
		{name: credentialsPart, load: g.loadCredentials, paths: func(c config) []string { return []string{c.Gate.CertFile, c.Gate.KeyFile, c.Agent.CAFile} }},
		g.caPart(nodeCAPart, &g.files.nodeCA, func(c config) string { return c.NodeCAFile }),
		g.caPart(identityCAPart, &g.files.identityCAs, func(c config) string { return c.IdentityCAFile }),
	}
}

func (g *Gate) caPart(name part, file *caFile, path func(*gateconfig.Settings) string) *watchedPart {
	return &watchedPart{
		name:  name,
		paths: func(c *gateconfig.Settings) []string { return []string{path(c)} },
		load:  func(c *gateconfig.Settings) error { return g.loadCAs(file, path(c)) },
	}
}

// load reads every part for the first time. A fault in the identity CAs or the store is only logged, since the
// gate can serve the other identities without them. With nothing to fall back on, any other fault is an error.
func (g *Gate) load() error {
	g.parts = g.watchedParts()
	for _, step := range []func(*gateconfig.Settings) error{g.loadConfig, g.loadCredentials, g.loadDenyList} {
		if err := step(g.files.config); err != nil {
			return err
		}
	}
	for _, p := range g.parts { // no one is admitted before the store is read, however long that takes
		g.follow(p)
	}
	g.publish(false)
	return nil
}

// refresh loads the parts whose files have changed, or after a signal all of them. It waits
// only briefly for each. A part that takes longer is published by a later refresh.
func (g *Gate) refresh(signalled bool) {
	patience := 100 * time.Millisecond
	if signalled {
		g.log.Info("reloading on request")
		patience = time.Second
		markStale(g.parts)
	}
	for _, p := range g.parts {
		p.worker.Do(patience, func() { g.follow(p) })
	}
	g.publish(signalled)
}

func markStale(parts []*watchedPart) {
	for _, p := range parts {
		p.stale.Store(true)
	}
}

func (g *Gate) follow(p *watchedPart) {
	if p.stale.Swap(false) {
		watch.Forget(&p.files)
	}
	c := g.files.currentConfig()
	if changed, err := p.files.Follow(func() error { return p.load(c) }, p.paths(c)...); changed {
		g.stats.loaded(p.name, err)
	}
}

// publish lets requests see what has changed. With reconnect, the gate makes new connections to the agent in any case.
func (g *Gate) publish(reconnect bool) {
	f := &g.files
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.changed || reconnect {
		g.upstream.use(&agentEndpoint{f.config.Agent.Address.String(), f.config.Agent.Timeout, f.creds.client})
	}
	if !f.changed {
		return
	}
	f.changed = false
	anchors := pemfile.Pool(slices.Concat(f.creds.roots, f.identityCAs.certs, f.nodeCA.certs)...)
	g.state.Store(&state{
		rule: admit.NewRule(anchors, f.config.Gate.Allowed, f.denied, storeRule{f.store, f.config}),
		tls:  g.tlsConfig(f.creds.pair.TLS(), f.config.Agent),
	})
	leaf := f.creds.pair.Leaf()
	g.stats.expires.Store(leaf.NotAfter.Unix())
	g.stats.denied.Store(int64(f.denied.Len()))
	g.stats.onCRLs.Store(int64(f.store.Len()))
	g.log.Info("serving", "listen", f.config.Gate.Listen, "agent", f.config.Agent.Address,
		"certificate", revocation.SerialOf(leaf), "expires", leaf.NotAfter.Format(time.RFC3339),
		"roots", len(f.creds.roots), "identities", len(f.config.Gate.Allowed), "denied", f.denied.Len(), "on_crls", f.store.Len())
}

func (g *Gate) loadConfig(last *gateconfig.Settings) error {
	f := &g.files
	c, err := gateconfig.Load(f.configPath)
	if err == nil && f.copies != "" {
		keycopy.Redirect(c, f.copies)
	}
	switch {
	case err != nil:
		return err
	case reflect.DeepEqual(c, last):
		return nil
	case !c.HasGate():
		return c.Errorf("the gate needs the agent's certificate; set cert_file and key_file in the agent block")
	case len(c.Gate.Allowed) == 0:
		return c.Errorf("the gate would admit nobody; add an identity block or an allow block")
	}
	if err := g.listen(c.Gate); err != nil {
		if last != nil { // the last good config stays in force, its addresses too
			err = errors.Join(err, g.listen(last.Gate))
		}
		return err
	}
	f.set(func() { f.config = c })
	markStale(g.parts[1:]) // the paths may be new
	return nil
}

// loadCredentials reads the agent's certificate and the CA file. If only one of
// the two is usable, it is taken along with the last good version of the other.
func (g *Gate) loadCredentials(c *gateconfig.Settings) error {
	f := &g.files
	names := c.Agent.Names()
	pair, pairErr := pemfile.ReadPair(c.Gate.CertFile, c.Gate.KeyFile)
	roots, rootsErr := pemfile.ReadRoots(c.Agent.CAFile)
	err := errors.Join(pairErr, rootsErr)
	for _, next := range []credentials{
		{pair: pair, roots: roots.Certs},
		{pair: f.creds.pair, roots: roots.Certs},
		{pair: pair, roots: f.creds.roots},
	} {
		if next.pair.Key == nil || next.roots == nil {
			continue
		}
		pool := pemfile.Pool(next.roots...)
		if invalid := protocol.VerifyAgent(next.pair.Chain, pool, names); invalid != nil {
			if err == nil {
				err = fmt.Errorf("%s is not an agent's certificate under %s: %w; check both files and agent.region", c.Gate.CertFile, c.Agent.CAFile, invalid)
			}
			continue
		}
		if !pemfile.SameCertificates(next.pair.Chain, f.creds.pair.Chain) || !pemfile.SameCertificates(next.roots, f.creds.roots) || !slices.Equal(names, f.creds.names) {
			next.names, next.client = names, protocol.AgentTLS(next.pair, pool, names)
			f.set(func() { f.creds = next })
			for _, skipped := range roots.Skipped {
				g.log.Warn("a root is not trusted", "error", skipped)
			}
		}
		break
	}
	return err
}

// A caFile is the content of a file of CAs that may sign identities.
type caFile struct {
	certs []*x509.Certificate
	// emptySince is when the file was first seen to be missing or to hold no certificate. Only loadCAs uses it.
	emptySince time.Time
}

// rewriteGrace is how long a file of CAs may be empty or missing while something rewrites it.
const rewriteGrace = 2 * time.Second

var errCAsDropped = errors.New("no CA from that file is trusted")

// loadCAs keeps the last good CAs if the file is damaged. An empty or missing file is how
// the last CA is removed, so after rewriteGrace it leaves none trusted.
func (g *Gate) loadCAs(file *caFile, path string) (err error) {
	var cas pemfile.Roots
	if path != "" {
		cas, err = pemfile.ReadRoots(path)
	}
	missing := errors.Is(err, fs.ErrNotExist)
	empty := missing || errors.Is(err, pemfile.ErrNoCertificate)
	if !empty {
		file.emptySince = time.Time{}
	} else if file.emptySince.IsZero() {
		file.emptySince = time.Now()
	}
	removed := empty && (len(file.certs) == 0 || time.Since(file.emptySince) >= rewriteGrace)
	if err != nil && !removed {
		return errors.Join(append(cas.Skipped, err)...)
	}
	if !pemfile.SameCertificates(cas.Certs, file.certs) {
		g.files.set(func() { file.certs = cas.Certs })
	}
	if missing {
		return fmt.Errorf("%w; %w", err, errCAsDropped)
	}
	return errors.Join(cas.Skipped...)
}

func (g *Gate) loadDenyList(c *gateconfig.Settings) error {
	f := &g.files
	denied, err := f.denyParser.Read(c.Gate.DenyFile)
	if err == nil && denied.Len() == 0 && f.denied.Len() > 0 {
		// Deleting the file empties the list. Moving the whole state directory must not.
		_, err = stall.Stat(filepath.Dir(c.Gate.DenyFile))
	}
	if err == nil && !denied.Equal(f.denied) {
		f.set(func() { f.denied = denied })
	}
	return err
}
