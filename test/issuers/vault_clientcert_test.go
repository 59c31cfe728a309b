package issuers_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAVaultThatRequiresClientCertificates(t *testing.T) {
	t.Parallel()
	const heading = "If Vault requires client certificates"
	v, agent := rig.StartVault(t), rig.StartNomad(t, rig.NomadOptions{CA: rig.NewCA(t)})
	open := func(node string) nodePage {
		r := openVaultPage(t, rig.NewNode(t, agent), v).forNode(t, node)
		r.Replacements = append([]string{"https://vault.example.com:8200", v.MutualURL}, r.Replacements...)
		return r
	}
	place := func(r nodePage, cert rig.Cert) {
		rig.Write(t, filepath.Join(r.node.Dir, "secrets", "vault-client.pem"), rig.Read(t, cert.CertFile))
		rig.Write(t, filepath.Join(r.node.Dir, "secrets", "vault-client-key.pem"), rig.Read(t, cert.KeyFile))
	}
	r := open("node-1")
	r.Follow(t, "Give a mount a delegate", "Write the role and the policy", "Log in with AppRole", "Enrol a node")
	r.installSecretID(t)
	r.saveIssuer(t, "Set the node up").Exits(t, 1, "requires a client certificate", "client_cert_file")

	place(r, v.ClientCA.Agent(t, "node-1"))
	r.startGate(t, heading)
	place(r, rig.NewCA(t).Agent(t, "node-1"))
	r.healthcert(t, "issue").Exits(t, 1, "refused the client certificate", "vault-client.pem")
	place(r, v.ClientCA.Agent(t, "node-1"))
	earlier := r.issue(t)

	t.Run("the CRL is fetched with it", func(t *testing.T) {
		r.Follow(t, "Revoking")
		r.assertAdmits(t, earlier)
		v.Write(t, "pki/revoke", rig.Fields{"serial_number": vaultSerial(earlier.Leaf())})
		r.assertRefuses(t, earlier)
		r.assertAdmits(t, r.issue(t))
	})
	t.Run("Vault's variables", func(t *testing.T) {
		other, client := open("node-2"), v.ClientCA.Agent(t, "node-2")
		other.Follow(t, "Enrol a node")
		other.installSecretID(t)
		bootstrap := other.saveIssuer(t, "Set the node up").With("VAULT_CLIENT_CERT=" + client.CertFile)
		bootstrap.Exits(t, 1, "go together")
		bootstrap = bootstrap.With("VAULT_CLIENT_KEY=" + client.KeyFile)
		bootstrap.Exits(t, 0, "issued", "will not inherit these variables: VAULT_CLIENT_CERT VAULT_CLIENT_KEY")
	})
	t.Run("it is the login of auth cert", func(t *testing.T) {
		other := open("node-3")
		place(other, v.ClientCA.Agent(t, "node-3"))
		v.EnableAuth(t, "cert", "cert")
		v.Write(t, "auth/cert/certs/nodes", rig.Fields{
			"certificate": rig.Read(t, v.ClientCA.CertFile), "token_policies": "healthcert",
		})
		v.Bind(t, "cert", "node-3", "node-3")
		settings, _, _ := strings.Cut(other.Block(t, heading, "hcl"), "auth ")
		result := other.bootstrapWith(t, settings+"auth \"cert\" {}\n}\n").Exits(t, 0, "healthcert://node-3.")
		rig.Lacks(t, result.Output(), unboundLoginMessage)
	})
}
