// Package issuers_test follows docs/vault.md and docs/step-ca.md with the built
// programs, against real Vault, step-ca and Nomad.
package issuers_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

// A nodePage is a page of the docs, followed for one node.
type nodePage struct {
	*rig.Page
	node *rig.Node
}

func openPage(t *testing.T, name string, n *rig.Node) nodePage {
	t.Helper()
	page := rig.OpenPage(t, name, n.Nomad.CA)
	page.Replacements = []string{"/etc/healthcert", n.Dir, "healthcert bootstrap", render.Shell(n.Bootstrap(t).Args...)}
	return nodePage{page, n}
}

// saveIssuer writes the issuer block under a heading, and returns the command that bootstraps with it.
func (r nodePage) saveIssuer(t *testing.T, heading string, flags ...string) rig.Cmd {
	t.Helper()
	file := rig.Write(t, filepath.Join(r.Dir, "issuer.hcl"), r.Block(t, heading, "hcl"))
	return r.node.Bootstrap(t, append(flags, "--issuer-config", file)...)
}

// nodeWithoutAgent returns a node with Nomad's files but no running agent, which is all
// that bootstrap needs. Its certificate has the given DNS names as well as the usual ones.
func nodeWithoutAgent(t *testing.T, ca rig.Cert, names ...string) *rig.Node {
	t.Helper()
	cert := ca.Agent(t, "server.global.nomad", func(c *x509.Certificate) { c.DNSNames = append(c.DNSNames, names...) })
	return rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: ca, Cert: cert}))
}

// nodeBesideConsul returns a node whose agent runs and registers in a Consul, as assertConfined needs.
func nodeBesideConsul(t *testing.T, o rig.NomadOptions) *rig.Node {
	t.Helper()
	o.Consul = rig.StartConsul(t, rig.ConsulOptions{NoScripts: true})
	return rig.NewNode(t, rig.StartNomad(t, o))
}

// assertConfined starts the node's gate and heartbeat, and shows that its identity passes at the
// gate and fails at Nomad.
func assertConfined(t *testing.T, n *rig.Node) {
	t.Helper()
	steps := n.Bootstrap(t).Must(t)
	n.StartGate(t)
	n.Probe(t).Must(t)
	rig.StartPrinted(t, steps, "heartbeat")
	rig.Eventually(t, "verify passes", n.Healthcert(t, "verify").ExitsWith(t, 0))
	_, err := n.Nomad.As(rig.LoadIdentity(t, n.Identity)).Get("/v1/agent/health")
	rig.Fails(t, err)
	rig.Eventually(t, "Nomad says why", n.Nomad.Logged("incompatible key usage"))
	rig.Must(t, n.Nomad.API().Answers("/v1/agent/health")())
}

// revokeIdentity revokes the node's identity, waits until the gate refuses it and accepts
// its replacement, and returns the revoked certificate.
func revokeIdentity(t *testing.T, n *rig.Node) *x509.Certificate {
	t.Helper()
	old := rig.LoadIdentity(t, n.Identity)
	n.Healthcert(t, "revoke", "consul").Exits(t, 0, "denied", "issued", "at the CA")
	gate := rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.Nomad.CA.Pool(), old)}
	rig.Eventually(t, "the gate refuses the old one", func() error {
		if gate.Answers("/v1/agent/health")() == nil {
			return errors.New("it answers")
		}
		return nil
	})
	n.Probe(t).Must(t)
	return old.Leaf()
}

const unboundLoginMessage = "does not name this node"

func TestLocalDelegateIsConfined(t *testing.T) {
	t.Parallel()
	n := nodeBesideConsul(t, rig.NomadOptions{})
	d := n.Nomad.CA.Delegate(t, "node-1")
	block := fmt.Sprintf("issuer \"local\" {\n  cert_file = %q\n  key_file = %q\n}\n", d.CertFile, d.KeyFile)
	n.Bootstrap(t, "--issuer-config", rig.Write(t, filepath.Join(n.Dir, "issuer.hcl"), block)).Must(t)
	assertConfined(t, n)
}
