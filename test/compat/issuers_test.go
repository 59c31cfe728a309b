package compat_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// issuerOpens sets a node up with a release and an issuer's flags. After the upgrade the node must keep its
// identity, and must be able to issue the next one with only what the release stored.
func issuerOpens(t *testing.T, n *node, flags ...string) {
	t.Helper()
	n.setUp(t, slices.Concat(flags, []string{"--checker", "blackbox"})...)
	n.revokeIdentity(t)
	n.start(t) // the renewer leaves its own file
	// Ansible knows a node's delegate by its checksum, and a CRL by its serial.
	delegate := filepath.Join(n.StateDir, "delegate", "cert.pem")
	var delegateBefore string
	if exists(t, delegate) {
		delegateBefore = rig.Read(t, delegate)
	}

	n.opensWithGeneratedFile(t, "blackbox", n.GateAddress)
	identities := n.identities(t)
	n.healthcert("issue").Must(t)
	rig.Equal(t, n.identities(t) == identities, false)
	n.obeysDenyList(t)
	if delegateBefore != "" {
		rig.Equal(t, rig.Read(t, delegate), delegateBefore)
	}
	n.stop(t)
}

// The tests of the checkers cover --ca-key.
func TestEachLocalIssuerOpens(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	eachRelease(t, func(t *testing.T, release rig.Release) {
		t.Run("an installed delegate", func(t *testing.T) {
			t.Parallel()
			issuerOpens(t, newNode(t, release, agent), "--delegate", newDelegate(t, release, agent.CA, "node-1"))
		})

		t.Run("a delegate that is not yet installed", func(t *testing.T) {
			t.Parallel()
			n, delegate := newTodaysNode(t, agent), newDelegate(t, release, agent.CA, "node-1")
			n.bootstrap(t, "--delegate", delegate, "--checker", "http", "--relay-listen", rig.Addr(t))
			n.startGate(t)
			rig.Must(t, n.admits(rig.LoadIdentity(t, n.Identity))())
		})
	})

	t.Run("a node CA", func(t *testing.T) {
		t.Parallel()
		n := newNode(t, rig.SecondRelease, agent)
		issuerOpens(t, n, "--node-ca")
		n.purge(t)
	})

	// The manual says to delete the directory, and that the same command goes on working.
	t.Run("a delegate whose directory is deleted", func(t *testing.T) {
		t.Parallel()
		n := newNode(t, rig.SecondRelease, agent)
		delegate := newDelegate(t, n.release, agent.CA, "node-1")
		n.setUp(t, "--delegate", delegate, "--checker", "http", "--relay-listen", rig.Addr(t))
		rig.Must(t, os.RemoveAll(delegate))
		identities := n.identities(t)
		n.upgrade(t)
		n.healthcert("bootstrap", "--delegate", delegate).Must(t)
		rig.Equal(t, n.identities(t), identities)
	})
}

func issuerConfig(t *testing.T, block string) []string {
	t.Helper()
	return []string{"--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), block)}
}

func TestEachVaultLoginOpens(t *testing.T) {
	t.Parallel()
	agent, vault := rig.StartNomad(t, rig.NomadOptions{}), rig.StartVault(t)
	vault.MountDelegate(t, "pki", agent.CA)
	vault.EnableAuth(t, "approle", "approle")
	role := vault.AddAppRole(t, "approle", "node-1", "pki")
	// A release's policy lets a node revoke, and stays in Vault through an upgrade.
	rules := rig.SecondRelease.Program(t, "healthcert", "config", "vault-policy", "--mount", "pki").Must(t)
	vault.Write(t, "sys/policies/acl/pki", rig.Fields{"policy": rules})

	eachRelease(t, func(t *testing.T, release rig.Release) {
		t.Run("AppRole", func(t *testing.T) {
			t.Parallel()
			issuerOpens(t, newNode(t, release, agent), issuerConfig(t, vault.IssuerBlock("pki", role.Block()))...)
		})

		// The wrapping token works once, so today's program can log in only with the secret ID that the release kept.
		t.Run("a wrapped secret ID", func(t *testing.T) {
			t.Parallel()
			n, wrapped := newNode(t, release, agent), role
			wrapped.SecretIDFile = filepath.Join(rig.Dir(t), "wrapped")
			rig.Write(t, wrapped.SecretIDFile, vault.Wrap(t, role.Path+"/secret-id", nil))
			auth := strings.Replace(wrapped.Block(), "{", "{\n  secret_id_wrapped = true", 1)
			issuerOpens(t, n, issuerConfig(t, vault.IssuerBlock("pki", auth))...)
			n.removes(t, []string{"down", "--purge"}, filepath.Join(n.StateDir, ".vault"))
		})

		t.Run("a token", func(t *testing.T) {
			t.Parallel()
			token := rig.Write(t, filepath.Join(rig.Dir(t), "token"), vault.Login(t, role))
			auth := fmt.Sprintf(`auth "token" { token_file = %q }`, token)
			issuerOpens(t, newNode(t, release, agent), issuerConfig(t, vault.IssuerBlock("pki", auth))...)
		})
	})
}

func TestStepCAOpens(t *testing.T) {
	t.Parallel()
	agent, key := rig.StartNomad(t, rig.NomadOptions{}), rig.NewProvisionerKey(t)
	template := rig.StepTemplate(t, rig.Grant(t, policy.Health))
	provisioner := rig.Provisioner{Name: "node-1", Key: key, Node: "node-1", Template: template}
	step := rig.StartStepCA(t, agent.CA, agent.CA.StepDelegate(t), provisioner)
	block := fmt.Sprintf(`issuer "step-ca" {
  url           = %q
  provisioner   = "node-1"
  password_file = %q
}
`, step.URL, key.PasswordFile)
	eachRelease(t, func(t *testing.T, release rig.Release) {
		issuerOpens(t, newNode(t, release, agent), issuerConfig(t, block)...)
	})
}
