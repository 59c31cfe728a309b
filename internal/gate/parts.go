package gate

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"reflect"
	"slices"
	"time"

	"github.com/healthcert/healthcert/internal/config/gateconfig"
	"github.com/healthcert/healthcert/internal/file/stall"
	"github.com/healthcert/healthcert/internal/file/watch"
	"github.com/healthcert/healthcert/internal/gate/keycopy"
	"github.com/healthcert/healthcert/internal/gate/protocol"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
)

// watchFiles sets up each part, and reads nothing yet.
func (g *Gate) watchFiles() files {
	return files{
		config: &watch.Value[*gateconfig.Settings]{
			Paths:  func() []string { return []string{g.configPath} },
			Read:   g.readConfig,
			Report: func(err error) { g.stats.loaded(configPart, err) },
		},
		denied: watchPart(g, denyPart, g.readDenyList, func(c *gateconfig.Settings) []string {
			return []string{c.Gate.DenyFile}
		}),
		store: watchPart(g, crlPart, readStore, storePaths),
		creds: watchPart(g, credentialsPart, g.readCredentials, func(c *gateconfig.Settings) []string {
			return []string{c.Gate.CertFile, c.Gate.KeyFile, c.Agent.CAFile}
		}),
		nodeCA:      g.watchCAs(nodeCAPart, func(c *gateconfig.Settings) string { return c.NodeCAFile }),
		identityCAs: g.watchCAs(identityCAPart, func(c *gateconfig.Settings) string { return c.IdentityCAFile }),
	}
}

// watchPart follows files that the config names. The function read is given the last good content, which is
// empty at first. It returns the content to use, even with an error, and that is last itself if nothing has changed.
func watchPart[T any](
	g *Gate, name part,
	read func(c *gateconfig.Settings, last *T) (*T, error),
	paths func(c *gateconfig.Settings) []string,
) *watch.Value[*T] {
	return &watch.Value[*T]{
		Paths:   func() []string { return paths(g.files.config.Get()) },
		Read:    func(last *T) (*T, error) { return read(g.files.config.Get(), cmp.Or(last, new(T))) },
		Partial: true,
		Report:  func(err error) { g.stats.loaded(name, err) },
	}
}

// readConfig reads the config, and moves the listeners to its addresses.
func (g *Gate) readConfig(last *gateconfig.Settings) (*gateconfig.Settings, error) {
	c, err := gateconfig.Load(g.configPath)
	if err != nil {
		return nil, err
	}
	if g.copyDir != "" {
		keycopy.Redirect(c, g.copyDir)
	}
	switch {
	case reflect.DeepEqual(c, last):
		return last, nil
	case !c.HasGate():
		return nil, c.Errorf("the gate needs the agent's certificate; set cert_file and key_file in the agent block")
	case len(c.Gate.Allowed) == 0:
		return nil, c.Errorf("the gate would admit nobody; add an identity block or an allow block")
	}
	if err := g.listen(c.Gate); err != nil {
		if last != nil { // the last good config stays in force, and so do its addresses
			err = errors.Join(err, g.listen(last.Gate))
		}
		return nil, err
	}
	return c, nil
}

func (g *Gate) readDenyList(c *gateconfig.Settings, last *revocation.DenyList) (*revocation.DenyList, error) {
	denied, err := g.denyParser.Read(c.Gate.DenyFile)
	if err == nil && denied.Len() == 0 && last.Len() > 0 {
		// Deleting the file empties the list. Moving the whole state directory must not.
		_, err = stall.Stat(filepath.Dir(c.Gate.DenyFile))
	}
	if err != nil || denied.Equal(*last) {
		return last, err
	}
	return &denied, nil
}

// credentials are the agent's certificate and the roots that it chains to.
type credentials struct {
	pair  pemfile.Pair
	roots []*x509.Certificate
	names []string
	// client is the TLS config for connections to the agent, made from the fields above.
	client *tls.Config
}

func (c *credentials) equal(other *credentials) bool {
	return pemfile.SameCertificates(c.pair.Chain, other.pair.Chain) &&
		pemfile.SameCertificates(c.roots, other.roots) &&
		slices.Equal(c.names, other.names)
}

// readCredentials reads the agent's certificate and the CA file. If only one of
// the two is usable, it is taken along with the last good version of the other.
func (g *Gate) readCredentials(c *gateconfig.Settings, last *credentials) (*credentials, error) {
	names := c.Agent.Names()
	pair, pairErr := pemfile.ReadPair(c.Gate.CertFile, c.Gate.KeyFile)
	roots, rootsErr := pemfile.ReadRoots(c.Agent.CAFile)
	err := errors.Join(pairErr, rootsErr)
	candidates := []*credentials{
		{names: names, pair: pair, roots: roots.Certs},
		{names: names, pair: last.pair, roots: roots.Certs},
		{names: names, pair: pair, roots: last.roots},
	}
	for _, next := range candidates {
		if next.pair.Key == nil || next.roots == nil {
			continue
		}
		pool := pemfile.Pool(next.roots...)
		if invalid := protocol.VerifyAgent(next.pair.Chain, pool, names); invalid != nil {
			err = cmp.Or(err, keycopy.NotAnAgentError(c, invalid))
			continue
		}
		if next.equal(last) {
			return last, err
		}
		next.client = protocol.AgentTLS(next.pair, pool, names)
		for _, skipped := range roots.Skipped {
			g.log.Warn("a root is not trusted", "error", skipped)
		}
		return next, err
	}
	return last, err
}

// signingCAs are CAs that may sign identities. They are never used to verify the agent.
type signingCAs struct{ certs []*x509.Certificate }

// rewriteGrace is how long a file of CAs may be empty or missing while something rewrites it.
const rewriteGrace = 2 * time.Second

var errCAsDropped = errors.New("no CA from that file is trusted")

func (g *Gate) watchCAs(name part, path func(*gateconfig.Settings) string) *watch.Value[*signingCAs] {
	var reader caReader
	read := func(c *gateconfig.Settings, last *signingCAs) (*signingCAs, error) {
		return reader.read(path(c), last)
	}
	return watchPart(g, name, read, func(c *gateconfig.Settings) []string { return []string{path(c)} })
}

// A caReader reads one file of signing CAs.
type caReader struct {
	// emptySince is when the file was first seen to be missing or to hold no certificate.
	emptySince time.Time
}

// read keeps the last good CAs if the file is damaged. An empty or missing file is how
// the last CA is removed, so after rewriteGrace such a file leaves none trusted.
func (r *caReader) read(path string, last *signingCAs) (*signingCAs, error) {
	var cas pemfile.Roots
	var err error
	if path != "" {
		cas, err = pemfile.ReadRoots(path)
	}
	missing := errors.Is(err, fs.ErrNotExist)
	empty := missing || errors.Is(err, pemfile.ErrNoCertificate)
	if !empty {
		r.emptySince = time.Time{}
	} else if r.emptySince.IsZero() {
		r.emptySince = time.Now()
	}
	removed := empty && (len(last.certs) == 0 || time.Since(r.emptySince) >= rewriteGrace)
	if err != nil && !removed {
		return last, errors.Join(append(cas.Skipped, err)...)
	}
	next := last
	if !pemfile.SameCertificates(cas.Certs, last.certs) {
		next = &signingCAs{certs: cas.Certs}
	}
	if missing {
		return next, fmt.Errorf("%w; %w", err, errCAsDropped)
	}
	return next, errors.Join(cas.Skipped...)
}
