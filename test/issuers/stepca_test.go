package issuers_test

import (
	"crypto/x509"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestStepCAPage(t *testing.T) {
	t.Parallel()
	n, site := nodeBesideConsul(t, rig.NomadOptions{}), newStepSite(t)
	r := site.open(t, n)
	r.Follow(t, "Give step-ca a delegate", addJWK, addX5C)
	ca := site.start(t, r)
	site.startProxy(t)

	r.saveIssuer(t, addJWK)
	rig.Lacks(t, r.setUpBesideAgent(t), unboundLoginMessage)
	assertConfined(t, n, r.nodeEnv...)

	t.Run("revoke", func(t *testing.T) {
		revoked, _ := r.revokeIdentity(t, 0)
		rig.Equal(t, ca.Revoked(t, revoked), true)
		rig.Equal(t, ca.Revoked(t, rig.LoadIdentity(t, n.Identity).Leaf()), false)
	})
	t.Run("STEPPATH is not read", func(t *testing.T) {
		dir := rig.Dir(t)
		for _, file := range []string{"config/defaults.json", "config/identity.json", "contexts.json", "current-context.json"} {
			rig.Write(t, filepath.Join(dir, file), "broken")
		}
		rig.Lacks(t, r.healthcert(t, "issue").With("STEPPATH="+dir).Exits(t, 0, "issued").Output(), dir)
	})
	t.Run("the agent's own certificate is not renewed", func(t *testing.T) {
		_, err := ca.As(n.Nomad.Cert).OK(http.MethodPost, "/1.0/renew", "")
		rig.Fails(t, err, "not permitted")
	})
	t.Run("a delegate that serves makes no client certificate", func(t *testing.T) {
		client := func(signer rig.Cert) error {
			cert := signer.Agent(t, "", func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = nil, nil })
			return n.Nomad.As(cert).Answers("/v1/agent/health")()
		}
		rig.Fails(t, client(n.Nomad.CA.StepDelegate(t)))
		rig.Must(t, client(n.Nomad.CA))
	})
	t.Run("X5C with a name", func(t *testing.T) {
		cert := n.Nomad.CA.NomadCert(t, "server", "-additional-dnsname", "node-1.global.nomad")
		named := site.open(t, rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: n.Nomad.CA, Cert: cert})))
		named.saveIssuer(t, addX5C, "--node", "node-2").
			Exits(t, 1, "names node-1.global.nomad, not node-2.global.nomad")
		rig.Lacks(t, named.saveIssuer(t, addX5C).Exits(t, 0).Stderr, unboundLoginMessage)
		gate := rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.Nomad.CA.Pool(), rig.LoadIdentity(t, named.node.Identity))}
		rig.Must(t, gate.Answers("/v1/agent/health")())
	})
	t.Run("X5C with none", func(t *testing.T) {
		site.open(t, nodeWithoutAgent(t, n.Nomad.CA)).saveIssuer(t, addX5C).
			Exits(t, 1, unboundLoginMessage, "nothing says which node this is")
	})
}
