package gate

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/admit"
	"github.com/healthcert/healthcert/internal/gate/keycopy"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/pki/crl"
	"github.com/healthcert/healthcert/internal/pki/denylist"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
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
	denyPart        part = "deny_list"
	crlPart         part = "crl"
)

// files holds the last good content of each part.
type files struct {
	configPath string
	copies     string
	config     *gateconfig.Settings
	creds      credentials
	// identityCAs may sign identities. They are never used to verify the agent.
	identityCAs []*x509.Certificate
	denied      denylist.List
	crls        crl.Set

	configWatch, credsWatch, identityCAWatch, denyWatch, crlWatch watch.Files
	// changed is set when a part has new content, until it is published.
	changed bool
}

type credentials struct {
	pair  pemfile.Pair
	roots []*x509.Certificate
	names []string
	// client is the TLS config for connections to the agent, made from the fields above.
	client *tls.Config
}

func (f *files) endpoint() *agentEndpoint {
	return &agentEndpoint{f.config.Agent.Address.String(), f.config.Agent.Timeout, f.creds.client}
}

// load reads every part for the first time. A fault in the identity CAs or a CRL is only logged, since the
// gate can serve the other identities without them. With nothing to fall back on, any other fault is an error.
func (g *Gate) load() error {
	for _, step := range []func() error{g.loadConfig, g.loadCredentials, g.loadDenyList} {
		if err := step(); err != nil {
			return err
		}
	}
	g.refresh(false)
	return nil
}

// refresh loads the parts whose files have changed, or after a signal all of them.
func (g *Gate) refresh(signalled bool) {
	f := &g.files
	if signalled {
		g.log.Info("reloading on request")
		watch.Forget(&f.configWatch, &f.credsWatch, &f.identityCAWatch, &f.denyWatch, &f.crlWatch)
		g.upstream.use(f.endpoint()) // which makes new connections
	}
	reload := func(p part, w *watch.Files, load func() error, paths ...string) {
		if changed, err := w.Follow(load, paths...); changed {
			g.stats.loaded(p, err)
		}
	}
	reload(configPart, &f.configWatch, g.loadConfig, f.configPath)
	reload(credentialsPart, &f.credsWatch, g.loadCredentials, f.config.Gate.CertFile, f.config.Gate.KeyFile, f.config.Agent.CAFile)
	reload(identityCAPart, &f.identityCAWatch, g.loadIdentityCAs, f.config.IdentityCAFile)
	reload(denyPart, &f.denyWatch, g.loadDenyList, f.config.Gate.DenyFile)
	crlFiles, _ := crl.Paths(f.config.CRLDir) // loadCRLs reports the same
	reload(crlPart, &f.crlWatch, g.loadCRLs, crlFiles...)
	if f.changed {
		g.publish()
	}
}

func (g *Gate) publish() {
	f := &g.files
	f.changed = false
	g.upstream.use(f.endpoint())
	g.state.Store(&state{
		rule: admit.NewRule(pemfile.Pool(slices.Concat(f.creds.roots, f.identityCAs)...), f.config.Gate.Allowed, f.denied, f.crls),
		tls:  g.tlsConfig(f.creds.pair.TLS(), f.config.Agent),
	})
	leaf := f.creds.pair.Leaf()
	g.stats.expires.Store(leaf.NotAfter.Unix())
	g.stats.denied.Store(int64(f.denied.Len()))
	g.stats.onCRLs.Store(int64(f.crls.Len()))
	g.log.Info("serving", "listen", f.config.Gate.Listen, "agent", f.config.Agent.Address,
		"certificate", denylist.SerialOf(leaf), "expires", leaf.NotAfter.Format(time.RFC3339),
		"roots", len(f.creds.roots), "identities", len(f.config.Gate.Allowed), "denied", f.denied.Len(), "on_crls", f.crls.Len())
}

func (g *Gate) loadConfig() error {
	f := &g.files
	c, err := gateconfig.Load(f.configPath)
	if err == nil && f.copies != "" {
		keycopy.Redirect(c, f.copies)
	}
	switch {
	case err != nil:
		return err
	case reflect.DeepEqual(c, f.config):
		return nil
	case c.Gate.CertFile == "":
		return c.Errorf("the gate needs the agent's certificate; set cert_file and key_file in the agent block")
	case len(c.Gate.Allowed) == 0:
		return c.Errorf("the gate would admit nobody; add an identity block or an allow block")
	}
	if err := g.listen(c.Gate); err != nil {
		if f.config != nil { // the last good config stays in force, its addresses too
			err = errors.Join(err, g.listen(f.config.Gate))
		}
		return err
	}
	watch.Forget(&f.credsWatch, &f.identityCAWatch, &f.denyWatch, &f.crlWatch) // the paths may be new
	f.config, f.changed = c, true
	return nil
}

// loadCredentials reads the agent's certificate and the CA file. If only one of
// the two is usable, it is taken along with the last good version of the other.
func (g *Gate) loadCredentials() error {
	f, c := &g.files, g.files.config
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
			f.creds, f.changed = next, true
			for _, skipped := range roots.Skipped {
				g.log.Warn("a root is not trusted", "error", skipped)
			}
		}
		break
	}
	return err
}

func (g *Gate) loadIdentityCAs() (err error) {
	f := &g.files
	var cas pemfile.Roots
	if path := f.config.IdentityCAFile; path != "" {
		cas, err = pemfile.ReadRoots(path)
	}
	if err == nil && !pemfile.SameCertificates(cas.Certs, f.identityCAs) {
		f.identityCAs, f.changed = cas.Certs, true
	}
	return errors.Join(append(cas.Skipped, err)...)
}

func (g *Gate) loadCRLs() error {
	f := &g.files
	crls, err := f.crls.Reload(f.config.CRLDir)
	f.crls, f.changed = crls, f.changed || !slices.Equal(crls, f.crls)
	return err
}

func (g *Gate) loadDenyList() error {
	f := &g.files
	denied, err := denylist.Read(f.config.Gate.DenyFile)
	if err == nil && !denied.Equal(f.denied) {
		f.denied, f.changed = denied, true
	}
	return err
}
