// Package revocation_test follows docs/revocation.md on five real gates, with the CRLs of Consul's KV, Vault and step-ca.
package revocation_test

import (
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/internal/pki/identitydir"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/internal/pki/revocation"
	"github.com/healthcert/healthcert/internal/render"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// promise is the interval of these nodes plus 2 s.
const promise = 3 * time.Second

// A fleet is five nodes, each with a gate and a renewer. They share one agent, which has no part in revocation.
type fleet []*rig.Node

func startFleet(t *testing.T, agent *rig.Nomad) (f fleet) {
	t.Helper()
	for i := range 5 {
		n := rig.NewNode(t, agent)
		n.Bootstrap(t, "--ca-key", agent.CA.KeyFile, "--node", fmt.Sprint("node-", i), "--checker", "blackbox",
			"--allow", "health=lb-1", "--allow", "health=lb-2", "--allow", "health=lb-vault", "--allow", "health=lb-step").Must(t)
		n.StartGate(t)
		f = append(f, n)
	}
	return f
}

// admits returns a check that every gate answers an identity on a new connection, or that each refuses it in the handshake.
func (f fleet) admits(id rig.Cert, want bool) func() error {
	return func() error {
		for _, n := range f {
			err := rig.Client{Base: "https://" + n.GateAddress, TLS: rig.TLSConfig(n.Nomad.CA.Pool(), id)}.Answers(policy.Health.Path())()
			if want && err != nil || !want && !network.IsAlert(err) {
				return errors.Join(fmt.Errorf("the gate at %s", n.GateAddress), err)
			}
		}
		return nil
	}
}

// assertRevokes shows that after revoke, all gates refuse an identity in time, on open connections too.
func (f fleet) assertRevokes(t *testing.T, id rig.Cert, revoke func()) {
	t.Helper()
	request := rig.RawRequest(http.MethodGet, policy.Health.Path(), "test")
	var open []*rig.RawConn
	for _, n := range f {
		conn, err := rig.DialRaw(network.TCP(n.GateAddress), rig.TLSConfig(n.Nomad.CA.Pool(), id))
		rig.Must(t, err)
		defer conn.Close()
		reply, err := conn.Do(request)
		rig.Must(t, err)
		rig.Equal(t, reply.Status, http.StatusOK)
		open = append(open, conn)
	}
	revoke()
	start := time.Now()
	rig.Within(t, promise, "every gate refuses it", f.admits(id, false))
	t.Logf("all five refused it after %s", time.Since(start).Round(time.Millisecond))
	for _, conn := range open {
		reply, err := conn.Do(request)
		rig.Must(t, err)
		rig.Equal(t, reply.Status, http.StatusForbidden)
		rig.Contains(t, string(reply.Body), "is on its CA's CRL")
	}
}

// A balancer is a host with no agent.
type balancer struct {
	*rig.Node
	output string
}

func newBalancer(t *testing.T, agent *rig.Nomad, name string, flags ...string) balancer {
	t.Helper()
	n := rig.NewNode(t, agent)
	n.Identity = filepath.Join(n.StateDir, "haproxy")
	args := slices.Concat([]string{"bootstrap", "--agent-ca", agent.CA.CertFile, "--state-dir", n.StateDir, "--node", name}, flags)
	output := n.Healthcert(t, args...).Exits(t, 0).Output()
	n.ReloadNothing(t)
	return balancer{n, output}
}

func issuerConfig(t *testing.T, block string) []string {
	return []string{"--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), block)}
}

func TestOneRevocationReachesEveryGate(t *testing.T) {
	agent := rig.StartNomad(t, rig.NomadOptions{ACL: true})
	consul, vault := rig.StartConsul(t, rig.ConsulOptions{ACL: true}), rig.StartVault(t)
	vault.MountDelegate(t, "pki", agent.CA)
	vault.EnableAuth(t, "approle", "approle")
	key, stepDelegate := rig.NewProvisionerKey(t), agent.CA.StepDelegate(t)
	step := rig.StartStepCA(t, agent.CA, stepDelegate, rig.Provisioner{Name: "lb-step", Node: "lb-step", Key: key, Template: rig.StepTemplate(t, rig.Grant(t, policy.Health))})
	vaultCRL, stepCRL := vault.URL+"/v1/pki/crl", step.URL+"/1.0/crl"

	page := rig.OpenPage(t, "revocation.md", agent.CA)
	page.Env = append(page.Env, "CONSUL_HTTP_ADDR="+consul.Address, "CONSUL_HTTP_TOKEN="+consul.RootToken)
	page.Replacements = []string{"127.0.0.1:8500", consul.Address}
	rig.Program(t, "healthcert", "delegate", "--ca-cert", agent.CA.CertFile, "--ca-key", agent.CA.KeyFile, "--node", "lb-1", "--out", "lb-1").In(page.Dir).Must(t)
	byDelegate := newBalancer(t, agent, "lb-1", "--delegate", filepath.Join(page.Dir, "lb-1"))
	byVault := newBalancer(t, agent, "lb-vault", append(issuerConfig(t, vault.IssuerBlock("pki", vault.AddAppRole(t, "approle", "lb-vault", "pki").Block())), "--crl", vaultCRL)...)
	byStep := newBalancer(t, agent, "lb-step", append(issuerConfig(t, fmt.Sprintf("issuer \"step-ca\" {\n url = %q\n provisioner = \"lb-step\"\n password_file = %q\n}", step.URL, key.PasswordFile)), "--crl", stepCRL)...)
	const stepWarning = "every provisioner revoke every certificate"
	rig.Contains(t, byStep.output, stepWarning)
	storedCRLs, err := os.ReadDir(filepath.Join(byStep.StateDir, ".crl"))
	rig.Must(t, err)
	rig.Equal(t, len(storedCRLs) > 0, true)
	rig.Lacks(t, byVault.output, stepWarning, "do not reach this node") // the signer is above its first identity

	f := startFleet(t, agent)
	page.Follow(t, "Start a CRL")
	up := func(n *rig.Node, more ...string) rig.Cmd {
		return page.Command(t, "Point each node at it", "healthcert up", render.Shell(n.Healthcert(t, append([]string{"up", "--no-start"}, more...)...).Args...))
	}
	up(f[0]).Exits(t, 1, "answered 403", "without a token")
	page.Follow(t, "Let the nodes read it")
	signers := rig.Write(t, filepath.Join(rig.Dir(t), "signers.pem"), pemfile.EncodeCertificates(rig.LoadIdentity(t, byVault.Identity).Chain[1], stepDelegate.Leaf()))
	up(f[0], "--crl", vaultCRL, "--crl", stepCRL).Exits(t, 1, "SSL_CERT_FILE", "--crl-signer")
	for _, n := range f {
		up(n, "--crl", vaultCRL, "--crl", stepCRL, "--crl-signer", signers).With("SSL_CERT_FILE="+vault.CAFile).Exits(t, 0, "fetched")
		rig.Edit(t, n.Config, "revocation {\n", "revocation {\n  interval = \"1s\"\n")
		n.Healthcert(t, "renew").With("SSL_CERT_FILE=" + vault.CAFile).Start(t)
	}
	for _, n := range f {
		rig.Eventually(t, "the node has all three CRLs", hasCRLs(n, `^\d+,\d+,1$`))
	}
	f[0].Healthcert(t, "verify", "--all").Exits(t, 0, "it has CRL number 1 of")
	stop := rig.Throughout(t, "another load balancer is admitted", f[:1].admits(agent.CA.Delegate(t, "lb-2").Identity(t, rig.Name(t, "lb-2", policy.Health)), true))
	defer stop()

	t.Run("one identity, and its return", func(t *testing.T) {
		stolen := rig.LoadIdentity(t, byDelegate.Identity)
		here := func(n *rig.Node) []string { return []string{"healthcert ", "healthcert --config " + n.Config + " "} }
		output := page.Command(t, "Revoke an identity", here(byDelegate.Node)...).Exits(t, 1).Output()
		_, printed, _ := strings.Cut(output, "publish the CRL:\n")
		rig.Command("sh", "-ec", printed).In(page.Dir).With(page.Env...).Must(t)
		f.assertRevokes(t, stolen, func() { page.Follow(t, "Publish") })
		rig.Must(t, f.admits(rig.LoadIdentity(t, byDelegate.Identity), true)())

		serial := []string{"5c0f1e9a", serialOf(stolen.Leaf())}
		page.Command(t, "Undo a revocation", serial...).Must(t)
		for _, n := range f {
			rig.Eventually(t, "the node has the shorter CRL", hasCRLs(n, `,3$`))
		}
		rig.Must(t, f.admits(stolen, false)())
		for _, n := range f {
			page.Command(t, "Forget it on each node", slices.Concat(serial, here(n))...).Must(t)
		}
		rig.Eventually(t, "every gate admits it again", f.admits(stolen, true))
	})
	t.Run("a delegate", func(t *testing.T) {
		f.assertRevokes(t, rig.LoadIdentity(t, byDelegate.Identity), func() { page.Command(t, "Revoke a delegate").Exits(t, 0, "CRL number 4") })
		rig.Eventually(t, "the node reports the new number", hasCRLs(f[0], `,4$`))
	})
	t.Run("Vault", func(t *testing.T) {
		stolen := rig.LoadIdentity(t, byVault.Identity)
		serial := fmt.Sprintf("serial_number=% x", stolen.Leaf().SerialNumber.Bytes())
		f.assertRevokes(t, stolen, func() { vault.CLI(t, "write", "pki/revoke", strings.ReplaceAll(serial, " ", ":")).Must(t) })
		byVault.Healthcert(t, "renew", "--once").Exits(t, 0, "issued")

		// Someone on the way answers with Vault's own delta, which is empty and has a higher number.
		delta, err := vault.As("").Get("/v1/pki/crl/delta")
		rig.Must(t, err)
		n, list := rig.NewNode(t, agent), filepath.Join(rig.Dir(t), "vault.crl")
		full, err := vault.As("").Get("/v1/pki/crl")
		rig.Must(t, err)
		rig.Write(t, list, full)
		n.Bootstrap(t, "--node-ca", "--checker", "blackbox", "--allow", "health=lb-vault", "--crl", list, "--crl-signer", signers).Must(t)
		rig.Write(t, list, delta)
		n.Healthcert(t, "renew", "--once").Exits(t, 0, "it has only a delta")
		n.StartGate(t)
		rig.Must(t, fleet{n}.admits(stolen, false)())
		rig.Must(t, f.admits(rig.LoadIdentity(t, byVault.Identity), true)())
	})
	t.Run("step-ca", func(t *testing.T) {
		f.assertRevokes(t, rig.LoadIdentity(t, byStep.Identity), func() { byStep.Healthcert(t, "revoke", "haproxy").Exits(t, 0, "at the CA") })
		rig.Must(t, f.admits(rig.LoadIdentity(t, byStep.Identity), true)())
	})
	t.Run("a node's delegate revokes its own identity alone", func(t *testing.T) {
		own, other := rig.LoadIdentity(t, f[0].Identity), rig.LoadIdentity(t, f[1].Identity)
		signer, list := filepath.Join(f[0].StateDir, "delegate"), filepath.Join(rig.Dir(t), "node-0.crl")
		rig.Program(t, "healthcert", "revoke", "--ca-cert", signer+"/cert.pem", "--ca-key", signer+"/key.pem", "--crl", list, "--new",
			"--serial", serialOf(own.Chain[0]), "--serial", serialOf(other.Chain[0]), "--serial", serialOf(other.Chain[1])).Must(t)
		rig.Write(t, signers, rig.Read(t, signers)+rig.Read(t, signer+"/cert.pem")) // so that every node stores it
		_, err := consul.API().OK(http.MethodPut, "/v1/kv/healthcert/crl", rig.Read(t, list))
		rig.Must(t, err)

		rig.Eventually(t, "node-1 has stored it", hasCRLs(f[1], `,1$`))
		rig.Eventually(t, "node-0 has a new identity", rig.All(f[:1].admits(own, false), f[0].Probe(t).ExitsWith(t, 0)))
		rig.Equal(t, slices.Equal(rig.LoadIdentity(t, f[0].Identity).Leaf().RawSubjectPublicKeyInfo, own.Leaf().RawSubjectPublicKeyInfo), false) // despite reuse_key
		rig.Eventually(t, "node-1's gate has loaded it", f[1].Gate.Logged("on_crls=6"))
		rig.Must(t, f[1:2].admits(other, true)())
		rig.Must(t, f.admits(rig.LoadIdentity(t, byDelegate.Identity), false)())
	})
	t.Run("a restarted gate still refuses", func(t *testing.T) {
		consul.Kill()
		f[4].Gate.Kill()
		f[4].StartGate(t)
		rig.Must(t, f[4:].admits(rig.LoadIdentity(t, byDelegate.Identity), false)())
		rig.Eventually(t, "status warns", func() error { return has(f[4].Healthcert(t, "status").Must(t), "stays in force") })
		f[4].Healthcert(t, "verify", "--all").Exits(t, 0, "warning: the CRL from")
	})
}

func serialOf(cert *x509.Certificate) string { return string(revocation.SerialOf(cert)) }

// hasCRLs returns a check that the CRL numbers which a node reports match a pattern.
func hasCRLs(n *rig.Node, pattern string) func() error {
	return func() error { return has(identitydir.Dir{Path: n.Identity}.CRLs().Numbers, pattern) }
}

func has(text, pattern string) error {
	if !regexp.MustCompile(pattern).MatchString(text) {
		return fmt.Errorf("%q does not match %s", text, pattern)
	}
	return nil
}

func TestARevokedDelegateIsReplacedAndNeverKept(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{}))
	ca, given, list := n.Nomad.CA, filepath.Join(rig.Dir(t), "node-1"), filepath.Join(n.Dir, "fleet.crl")
	rig.Write(t, list, ca.CRL(t, 1))
	rig.Program(t, "healthcert", "delegate", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--node", "node-1", "--out", given).Must(t)
	n.Bootstrap(t, "--delegate", given, "--crl", list).Must(t)
	rig.Must(t, os.RemoveAll(given))
	before := rig.Snapshot(t, n.Config, n.Identity, filepath.Join(n.StateDir, "delegate"), filepath.Join(n.StateDir, "bootstrap.json"))
	n.Bootstrap(t, "--delegate", given).Exits(t, 0, "the key that was installed from there is kept")
	rig.Equal(t, rig.Snapshot(t, n.Config, n.Identity, filepath.Join(n.StateDir, "delegate"), filepath.Join(n.StateDir, "bootstrap.json")), before)
	n.Bootstrap(t, "--delegate", given+"-other").Exits(t, 1, "no such file")

	rig.Program(t, "healthcert", "revoke", "--ca-cert", ca.CertFile, "--ca-key", ca.KeyFile, "--crl", list, "--cert", filepath.Join(n.Identity, "cert.pem")).Must(t)
	n.Healthcert(t, "renew", "--once").Exits(t, 1, "is on its CA's CRL", "Make a delegate")
	n.Bootstrap(t, "--delegate", given).Exits(t, 1, "cannot be kept", "is on its CA's CRL")
	n.Bootstrap(t, "--ca-key", ca.KeyFile).Exits(t, 0, "wrote         the delegate", "issued")
	n.Healthcert(t, "status").Must(t)
}
