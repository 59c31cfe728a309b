package issuers_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func openVaultPage(t *testing.T, n *rig.Node, v *rig.Vault) nodePage {
	t.Helper()
	r := openPage(t, "vault.md", n)
	r.Env = append(r.Env, v.Env()...)
	r.Replacements = append(r.Replacements,
		"https://vault.example.com:8200", v.URL,
		"/run/vault-agent", r.vaultAgentDir(),
		"/secrets/nomad_vault.jwt", r.jwtFile())
	rig.Must(t, os.Mkdir(r.vaultAgentDir(), 0o755))
	rig.Write(t, filepath.Join(n.Dir, "vault-ca.pem"), rig.Read(t, v.CAFile))
	return r
}

func TestVaultPage(t *testing.T) {
	t.Parallel()
	n, v := nodeBesideConsul(t, rig.NomadOptions{}), rig.StartVault(t)
	r := openVaultPage(t, n, v)
	r.Follow(t, "Give a mount a delegate", "Write the role and the policy", "Log in with AppRole", "Enrol a node")
	r.saveIssuer(t, "Set the node up")
	rig.Lacks(t, r.setUpBesideAgent(t), unboundLoginMessage, "VAULT_")
	assertConfined(t, n)

	t.Run("the wrapping token is spent once", func(t *testing.T) {
		n.Healthcert(t, "renew", "--once").Exits(t, 0, "not due")
		rig.Must(t, os.RemoveAll(n.Identity))
		n.Healthcert(t, "renew", "--once").Exits(t, 0, "issued")
	})
	t.Run("a new wrapping token is used at once, by one of two processes", func(t *testing.T) {
		rig.Edit(t, n.Config, "gate {", "identity \"second\" {}\n\ngate {")
		rig.Write(t, filepath.Join(n.Dir, "secrets", "secret-id"), v.Wrap(t, "auth/approle/role/node-1/secret-id", nil))
		for _, p := range []*rig.Process{n.Healthcert(t, "issue", "second").Start(t), n.Healthcert(t, "renew", "--once").Start(t)} {
			rig.Equal(t, p.Wait(t), 0)
			rig.Contains(t, p.Log(), "issued")
			rig.Lacks(t, p.Log(), "WARN")
		}
		n.Healthcert(t, "renew", "--once").Exits(t, 0, "consul: not due", "second: not due")
	})
	revokesOnlyAtItsGate := func(t *testing.T) {
		old, output := r.revokeIdentity(t, 1)
		rig.Contains(t, output, "administrator")
		rig.Equal(t, v.Revoked("pki")(t, old), false)
		advice := regexp.MustCompile(`(?m)for serial in .*; done|vault write pki/revoke serial_number=[0-9a-f:]+`)
		for _, command := range advice.FindAllString(output, -1) {
			rig.Command("sh", "-ec", command).With(r.Env...).Must(t)
		}
		rig.Equal(t, v.Revoked("pki")(t, old), true)
	}
	t.Run("revoke by default", revokesOnlyAtItsGate)
	t.Run("revoke where the policy allows it", func(t *testing.T) {
		r.Command(t, "Write the role and the policy", "vault-policy", "vault-policy --revoke").Must(t)
		revoked, output := r.revokeIdentity(t, 0)
		rig.Contains(t, output, "at the CA")
		rig.Equal(t, v.Revoked("pki")(t, revoked), true)
		rig.Equal(t, v.Revoked("pki")(t, r.identity(t).Leaf()), false)
		n.Healthcert(t, "revoke", "--serial", "abcdef").Exits(t, 1, "the CA was not told", "only the certificates that it signed")
		r.Follow(t, "Write the role and the policy")
		revokesOnlyAtItsGate(t)
	})
	t.Run("a broad role leaves the old identity", func(t *testing.T) {
		before := rig.LoadIdentity(t, n.Identity).Leaf()
		v.CLI(t, "patch", "pki/roles/healthcert-health", "client_flag=true").Must(t)
		n.Healthcert(t, "issue", "consul").Exits(t, 1, "clientAuth", "nothing was written", "healthcert config vault-role")
		rig.Equal(t, rig.LoadIdentity(t, n.Identity).Leaf().Equal(before), true)
		n.Probe(t).Must(t)
		r.Follow(t, "Write the role and the policy")
		n.Healthcert(t, "issue", "consul").Must(t)
	})
	t.Run("a node of another cluster gets no config", func(t *testing.T) {
		stranger := nodeWithoutAgent(t, rig.NewCA(t))
		block := v.IssuerBlock("pki", v.AddAppRole(t, enableAppRole(t, v, "stranger"), "node-1", "healthcert").Block())
		stranger.Bootstrap(t, "--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), block)).
			Exits(t, 1, "does not chain to the agent CA", stranger.Nomad.CAFile, "healthcert delegate --csr")
		rig.Lacks(t, rig.Snapshot(t, stranger.Dir, stranger.Nomad.ConfigDir), "healthcert.hcl", ".pem")
	})
	t.Run("the environment fills an empty block", func(t *testing.T) {
		other := nodeWithoutAgent(t, n.Nomad.CA)
		role := v.AddAppRole(t, enableAppRole(t, v, "env"), "node-1", "healthcert")
		token := v.Login(t, role)
		bootstrap := other.Bootstrap(t, "--issuer-config", rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), `issuer "vault" {}`))
		bootstrap.Exits(t, 1, "set address", "VAULT_ADDR")
		bootstrap = bootstrap.With("VAULT_ADDR="+v.URL, "VAULT_SKIP_VERIFY=true", "VAULT_WRAP_TTL=1m")
		bootstrap.With("VAULT_CACERT="+v.CAFile).Exits(t, 1, "there is no token")
		bootstrap = bootstrap.With("VAULT_TOKEN=" + token)
		bootstrap.Exits(t, 1, "the server is not trusted")
		result := bootstrap.With("VAULT_CACERT="+v.CAFile).Exits(t, 0, "will not inherit", "VAULT_ADDR VAULT_CACERT VAULT_TOKEN")
		rig.Lacks(t, result.Output()+rig.Read(t, other.Config), token)
		other.Healthcert(t, "status").Must(t)
	})
	t.Run("a Vault Agent's token", func(t *testing.T) {
		other := openVaultPage(t, nodeWithoutAgent(t, n.Nomad.CA), v)
		role := v.AddAppRole(t, enableAppRole(t, v, "agent"), "node-1", "healthcert")
		bootstrap := other.saveIssuer(t, "Use a Vault Agent's token")
		bootstrap.Exits(t, 1, "cannot read "+other.vaultAgentDir())
		sinkAgent(t, v, autoAuthMethod("agent", role), other.vaultAgentDir()).Must(t)
		bootstrap.Exits(t, 0, "issued")
		other.node.Healthcert(t, "issue").Must(t)
	})
	t.Run("a Vault Agent's proxy", func(t *testing.T) { signsThroughAProxy(t, openVaultPage(t, nodeWithoutAgent(t, n.Nomad.CA), v), v) })
	t.Run("JWT login", func(t *testing.T) { logsInWithAJWT(t, openVaultPage(t, nodeWithoutAgent(t, n.Nomad.CA), v), v) })
	t.Run("cert login with a name", func(t *testing.T) {
		const heading = "Log in with the agent's certificate"
		named := openVaultPage(t, nodeWithoutAgent(t, n.Nomad.CA, "node-1.global.nomad"), v)
		named.Follow(t, heading)
		rig.Lacks(t, named.saveIssuer(t, heading).Exits(t, 0).Stderr, unboundLoginMessage)
		named.saveIssuer(t, heading, "--node", "node-2").Exits(t, 1, unboundLoginMessage, "not valid for this role")
		other := openVaultPage(t, nodeWithoutAgent(t, n.Nomad.CA, "node-2.global.nomad"), v)
		other.saveIssuer(t, heading).Exits(t, 1, "auth/cert/login")
		v.CLI(t, "auth", "disable", "cert").Must(t)
	})
	t.Run("cert login with none", func(t *testing.T) {
		const heading = "When the certificate names no node"
		stock := openVaultPage(t, rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{CA: n.Nomad.CA})), v)
		stock.Follow(t, heading)
		for _, node := range []string{"node-1", "server"} {
			stock.saveIssuer(t, heading, "--node", node).Exits(t, 0, unboundLoginMessage, "healthcert://"+node+".global.nomad/health")
		}
	})
	t.Run("AWS login", func(t *testing.T) { logsInWithAWS(t, openVaultPage(t, nodeWithoutAgent(t, n.Nomad.CA), v)) })
	t.Run("no other login has changed the first node's role or policy", func(t *testing.T) {
		n.Healthcert(t, "issue").Must(t)
		rig.Edit(t, n.Config, `"node-1"`, `"node-2"`)
		n.Healthcert(t, "issue").Exits(t, 1, "not valid for this role")
	})
}

func enableAppRole(t *testing.T, v *rig.Vault, mount string) string {
	t.Helper()
	v.EnableAuth(t, "approle", mount)
	return mount
}

func TestVaultPageWithTheAgentCA(t *testing.T) {
	t.Parallel()
	// Unlike the CA of "nomad tls", this one is backdated, so Vault signs with it at once.
	n := nodeBesideConsul(t, rig.NomadOptions{CA: rig.NewCA(t)})
	v := rig.StartVault(t)
	r := openVaultPage(t, n, v)
	r.Follow(t, "Or use a mount that holds the agent CA", "Write the role and the policy", "Log in with AppRole", "Enrol a node")
	r.saveIssuer(t, "Set the node up")
	n.Bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile).Must(t)
	r.Command(t, "Set the node up").Exits(t, 0, "the delegate is no longer used")
	rig.Equal(t, len(rig.LoadIdentity(t, n.Identity).Chain), 1)
	assertConfined(t, n)

	t.Run("a mount with several issuers", func(t *testing.T) {
		v.Write(t, "pki/root/generate/internal", rig.Fields{"common_name": "another CA", "key_type": "ec", "issuer_name": "another"})
		v.Write(t, "pki/config/issuers", rig.Fields{"default": "another"})
		n.Healthcert(t, "issue").Exits(t, 1)
		r.Follow(t, "Or add a delegate to a mount with other issuers")
		n.Healthcert(t, "issue").Must(t)
		rig.Equal(t, len(rig.LoadIdentity(t, n.Identity).Chain), 2)
		rig.Equal(t, v.Read(t, "pki/issuer/default").Text(t, "issuer_name"), "another")
		rig.Eventually(t, "the gate accepts it", n.Probe(t).ExitsWith(t, 0))
	})
}
