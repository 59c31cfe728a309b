package delegate_test

import (
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func nodeRequest(t testing.TB, node string) delegate.Request {
	return delegate.Request{Scope: delegate.NodeScope(rig.Name(t, node, policy.Health))}
}

func TestProve(t *testing.T) {
	t.Parallel()
	type cert = x509.Certificate
	none := func(*cert) {}
	tlsOnly := func(c *cert) {
		c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	}
	uris := func(domain string) rig.Tweak { return func(c *cert) { c.PermittedURIDomains = []string{domain} } }
	names := func(c *cert) { c.PermittedDNSDomains = []string{"corp.test"} }
	region, node := regionRequest(t), nodeRequest(t, "node-1")
	for name, c := range map[string]struct {
		root, intermediate rig.Tweak
		request            delegate.Request
		want               string
	}{
		"no limits":                  {none, none, node, ""},
		"usages on the root":         {tlsOnly, none, node, ""},
		"usages on the intermediate": {none, tlsOnly, node, "is limited to"},
		"path length 2":              {func(c *cert) { c.MaxPathLen = 2 }, none, node, ""},
		"path length 1":              {func(c *cert) { c.MaxPathLen = 1 }, none, node, "path length"},
		"other URIs on the root":     {uris(".corp.test"), none, region, "not permitted"},
		"other URIs below":           {none, uris(".corp.test"), node, "not permitted"},
		"our URIs":                   {uris(".nomad"), none, region, ""},
		"some of the region":         {uris(".prod.global.nomad"), none, region, ""},
		"another node":               {none, uris("node-2.global.nomad"), node, "not permitted"},
		"our URIs excluded":          {none, func(c *cert) { c.ExcludedURIDomains = []string{".nomad"} }, region, "excluded"},
		"DNS names alone":            {names, none, node, ""},
		"a server inside them":       {names, none, regionRequest(t, "ca.corp.test", "192.0.2.1"), ""},
		"a server outside them":      {names, none, regionRequest(t, "ca.corp.test", "ca.other.test"), "no server certificate for ca.other.test"},
		"a key that may not sign":    {none, func(c *cert) { c.KeyUsage = x509.KeyUsageDigitalSignature }, node, "cannot sign"},
		"an expired root":            {func(c *cert) { c.NotAfter = time.Now().Add(-time.Minute) }, none, node, "expired"},
		"an unknown critical addition": {none, func(c *cert) {
			c.ExtraExtensions = []pkix.Extension{{Id: asn1.ObjectIdentifier{1, 2, 3}, Critical: true}}
		}, node, "critical"},
	} {
		t.Run(name, func(t *testing.T) {
			root := rig.NewCA(t, c.root)
			ca := root.Sign(t, pemfile.RootTemplate(), c.intermediate)
			file := slices.Concat(rig.NewCA(t).Chain, ca.Chain, root.Chain)
			err := delegate.Prove(ca.Pair, c.request, delegate.Tops(ca.Pair, file), time.Now())
			if c.want == "" {
				rig.Must(t, err)
			} else {
				rig.Fails(t, err, c.want, "another CA")
			}
		})
	}
}

func TestOnlyTheSameDelegateIsKept(t *testing.T) {
	t.Parallel()
	ca, now, dir := rig.NewCA(t), time.Now(), t.TempDir()
	request := regionRequest(t, "ca.corp.test", "192.0.2.1")
	request.TTL = time.Hour
	chain, err := delegate.Saved(dir, ca.Pair, request, nil, now)
	rig.Must(t, err)
	rig.Equal(t, len(chain), 0)

	made := sign(t, ca, request)
	rig.Must(t, delegate.Save(dir, made.Pair))
	chain, err = delegate.Saved(dir, ca.Pair, request, nil, now.Add(time.Minute))
	rig.Must(t, err)
	rig.Equal(t, pemfile.SameCertificates(chain, made.Chain), true)

	for want, change := range map[string]func(*delegate.Request){
		"not a delegate for node-1": func(r *delegate.Request) { r.Scope = nodeRequest(t, "node-1").Scope },
		"another lifetime":          func(r *delegate.Request) { r.TTL = 0 },
		"other hosts":               func(r *delegate.Request) { r.Serve = r.Serve[1:] },
		"serves other":              func(r *delegate.Request) { r.Serve = r.Serve[:1] },
	} {
		changed := request
		change(&changed)
		_, err = delegate.Saved(dir, ca.Pair, changed, nil, now)
		rig.Fails(t, err, want)
	}
	namesake := rig.NewCA(t, func(c *x509.Certificate) { c.Subject = ca.Leaf().Subject })
	_, err = delegate.Saved(dir, namesake.Pair, request, nil, now)
	rig.Fails(t, err, "another CA")
	_, err = delegate.Saved(dir, ca.Pair, request, nil, now.Add(2*time.Hour))
	rig.Fails(t, err, "expired")

	rig.Must(t, os.Remove(filepath.Join(dir, delegate.KeyFile)))
	_, err = delegate.Saved(dir, ca.Pair, request, nil, now)
	rig.Fails(t, err, delegate.KeyFile)
	_, err = delegate.Saved(dir, ca.Pair, request, ca.Key.Public(), now)
	rig.Fails(t, err, "another key")
	_, err = delegate.Saved(dir, ca.Pair, request, made.Key.Public(), now)
	rig.Must(t, err)
}
