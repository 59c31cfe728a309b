// Package issuers_test follows docs/vault.md and docs/step-ca.md with the built
// programs, against real Vault, step-ca and Nomad.
package issuers_test

import (
	"crypto/x509"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/test/rig"
)

// A nodePage is a page of the docs, followed for one node.
type nodePage struct {
	*rig.Page
	node *rig.Node
	// name is the node's name, if it is not the page's node-1.
	name string
	// nodeEnv is what the node's programs have in their environment.
	nodeEnv []string
	// user runs the node's programs, if that is not the test's user.
	user *syscall.Credential
}

// upWithIssuer starts each page's command that sets a node up. Most nodes here have no running agent, so they
// run "bootstrap" in its place.
const upWithIssuer = "healthcert up --issuer-config"

func openPage(t *testing.T, name string, n *rig.Node) nodePage {
	t.Helper()
	r := nodePage{Page: rig.OpenPage(t, name, n.Nomad.CA), node: n}
	r.Replacements = []string{
		"/etc/healthcert", n.Dir,
		"/var/lib/healthcert/secrets", filepath.Join(n.Dir, "secrets"),
		upWithIssuer, onTheNode(n.Bootstrap(t, "--issuer-config")),
		"healthcert up", onTheNode(n.Healthcert(t, "up", "--no-start")),
		"healthcert issue", onTheNode(n.Healthcert(t, "issue")),
	}
	return r
}

// onTheNode returns a shell command that lacks the administrator's variables, which the page's other commands have.
func onTheNode(command rig.Cmd) string {
	return "env -u VAULT_ADDR -u VAULT_CACERT -u VAULT_TOKEN " + render.Shell(command.Args...)
}

// forNode returns the page with another name in place of node-1.
func (r nodePage) forNode(t *testing.T, name string) nodePage {
	t.Helper()
	r.name = name
	bootstrap := onTheNode(r.node.Bootstrap(t, "--node", name, "--issuer-config"))
	r.Replacements = slices.Concat([]string{upWithIssuer, bootstrap, "node-1", name}, r.Replacements)
	return r
}

// setUpBesideAgent sets the node up by the page, with "up" itself, and returns its warnings.
// One pass stands in for the renewer, which "verify" demands after "up".
func (r nodePage) setUpBesideAgent(t *testing.T) string {
	t.Helper()
	up := r.Command(t, "Set the node up", " bootstrap ", " up --no-start ").Exits(t, 0, "issued", "Keep these running")
	r.healthcert(t, "renew", "--once").Exits(t, 0, "not due")
	return up.Stderr
}

// setEnv gives variables to the page's commands and to the node's programs.
func (r *nodePage) setEnv(variables ...string) {
	r.Env = append(r.Env, variables...)
	r.nodeEnv = append(r.nodeEnv, variables...)
}

func (r nodePage) healthcert(t *testing.T, args ...string) rig.Cmd {
	t.Helper()
	command := r.node.Healthcert(t, args...).With(r.nodeEnv...)
	command.User = r.user
	return command
}

// saveIssuer writes the issuer block under a heading, and returns the command that bootstraps with it.
func (r nodePage) saveIssuer(t *testing.T, heading string, flags ...string) rig.Cmd {
	t.Helper()
	return r.bootstrapWith(t, r.Block(t, heading, "hcl"), flags...)
}

// bootstrapWith writes an issuer block, and returns the command that bootstraps with it.
func (r nodePage) bootstrapWith(t *testing.T, block string, flags ...string) rig.Cmd {
	t.Helper()
	flags = append(flags, "--issuer-config", rig.Write(t, filepath.Join(r.Dir, "issuer.hcl"), block))
	if r.name != "" {
		flags = append(flags, "--node", r.name)
	}
	return r.node.Bootstrap(t, flags...).With(r.nodeEnv...)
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
func assertConfined(t *testing.T, n *rig.Node, env ...string) {
	t.Helper()
	steps := n.Bootstrap(t).With(env...).Must(t)
	n.StartGate(t)
	n.Probe(t).Must(t)
	rig.StartPrinted(t, steps, "heartbeat")
	rig.Eventually(t, "verify passes", n.Healthcert(t, "verify").With(env...).ExitsWith(t, 0))
	_, err := n.Nomad.As(rig.LoadIdentity(t, n.Identity)).Get("/v1/agent/health")
	rig.Fails(t, err)
	rig.Eventually(t, "Nomad says why", n.Nomad.Logged("incompatible key usage"))
	rig.Must(t, n.Nomad.API().Answers("/v1/agent/health")())
}

// revokeIdentity runs "revoke" for the node's identity, which must end with the code. It waits until the gate
// refuses the identity and accepts its replacement, and returns the revoked certificate and the command's output.
func (r nodePage) revokeIdentity(t *testing.T, code int) (*x509.Certificate, string) {
	t.Helper()
	old := r.identity(t)
	output := r.healthcert(t, "revoke", "consul").Exits(t, code, "denied", "issued").Output()
	r.assertRefuses(t, old)
	r.node.Probe(t).Must(t)
	return old.Leaf(), output
}

const unboundLoginMessage = "does not name this node"

func TestLocalDelegateIsConfined(t *testing.T) {
	t.Parallel()
	n := nodeBesideConsul(t, rig.NomadOptions{})
	d := n.Nomad.CA.UnsealedDelegate(t, "node-1") // test/sealed has the other kind
	block := fmt.Sprintf("issuer \"local\" {\n  cert_file = %q\n  key_file = %q\n}\n", d.CertFile, d.KeyFile)
	n.Bootstrap(t, "--issuer-config", rig.Write(t, filepath.Join(n.Dir, "issuer.hcl"), block)).Must(t)
	assertConfined(t, n)
}
