package rig

import (
	"crypto/x509"
	"path/filepath"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
)

// A Cert is a certificate with its key, in memory and in files.
type Cert struct {
	pemfile.Pair
	CertFile, KeyFile string
}

// Save writes a pair to files of its own.
func Save(t testing.TB, pair pemfile.Pair) Cert {
	t.Helper()
	dir := Dir(t)
	c := Cert{pair, filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")}
	Must(t, pemfile.WritePair(pair, c.CertFile, c.KeyFile))
	return c
}

// Load reads a pair.
func Load(t testing.TB, certFile, keyFile string) Cert {
	t.Helper()
	pair, err := pemfile.ReadPair(certFile, keyFile)
	Must(t, err)
	return Cert{pair, certFile, keyFile}
}

// A Tweak changes a template before it is signed.
type Tweak func(*x509.Certificate)

// NewCA makes an agent CA without Nomad.
func NewCA(t testing.TB, tweaks ...Tweak) Cert {
	t.Helper()
	return Cert{}.Sign(t, pemfile.RootTemplate(), tweaks...)
}

// Sign makes a new key and a certificate for it.
func (c Cert) Sign(t testing.TB, template *x509.Certificate, tweaks ...Tweak) Cert {
	t.Helper()
	for _, tweak := range tweaks {
		tweak(template)
	}
	pair, err := pemfile.Sign(c.Pair, template)
	Must(t, err)
	return Save(t, pair)
}

// Agent signs an ordinary client and server certificate for a name such as
// server.global.nomad, and for localhost and 127.0.0.1.
func (c Cert) Agent(t testing.TB, name string, tweaks ...Tweak) Cert {
	t.Helper()
	return c.Sign(t, pemfile.AgentTemplate(name), tweaks...)
}

// Identity signs a confined identity that lasts an hour.
func (c Cert) Identity(t testing.TB, name policy.Name, tweaks ...Tweak) Cert {
	t.Helper()
	return c.Sign(t, policy.Profile{Name: name, TTL: time.Hour}.Template(time.Now()), tweaks...)
}

// Delegate signs a delegate for one node of the region "global".
func (c Cert) Delegate(t testing.TB, node string) Cert {
	t.Helper()
	pair, err := delegate.New(c.Pair, delegate.Request{Scope: delegate.NodeScope(Name(t, node, policy.Health))}, time.Now())
	Must(t, err)
	return Save(t, pair)
}

// UnsealedDelegate is Delegate without the seal, as earlier releases made it, and as --csr does.
func (c Cert) UnsealedDelegate(t testing.TB, node string) Cert {
	t.Helper()
	key, err := pemfile.NewKey()
	Must(t, err)
	request := delegate.Request{Scope: delegate.NodeScope(Name(t, node, policy.Health))}
	chain, err := delegate.Sign(c.Pair, request, key.Public(), time.Now())
	Must(t, err)
	return Save(t, pemfile.Pair{Chain: chain, Key: key})
}

// Pool returns a pool that trusts this certificate.
func (c Cert) Pool() *x509.CertPool { return pemfile.Pool(c.Leaf()) }

// Name returns an identity's name in the region "global".
func Name(t testing.TB, node string, role policy.Role) policy.Name {
	t.Helper()
	name, err := policy.NewName(node, "global", role)
	Must(t, err)
	return name
}

// NomadCA makes an agent CA with "nomad tls".
func NomadCA(t testing.TB) Cert {
	t.Helper()
	dir := Dir(t)
	Command(Peer(t, "nomad"), "tls", "ca", "create").In(dir).Must(t)
	return Load(t, filepath.Join(dir, "nomad-agent-ca.pem"), filepath.Join(dir, "nomad-agent-ca-key.pem"))
}

// NomadCert signs a "server", "client" or "cli" certificate with "nomad tls".
func (c Cert) NomadCert(t testing.TB, kind string, flags ...string) Cert {
	t.Helper()
	dir := Dir(t)
	Command(append([]string{Peer(t, "nomad"), "tls", "cert", "create", "-" + kind, "-ca", c.CertFile, "-key", c.KeyFile}, flags...)...).In(dir).Must(t)
	base := filepath.Join(dir, "global-"+kind+"-nomad")
	return Load(t, base+".pem", base+"-key.pem")
}
