package up_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// The renewer's unit gets the variables in issuer.env, and none of the operator's shell.
func testIssuerVariables(t *testing.T, m *machine) {
	vault := rig.StartVault(t)
	vault.MountDelegate(t, "pki", m.Nomad.CA)
	vault.EnableAuth(t, "approle", "approle")
	address, ca := "VAULT_ADDR="+vault.URL, "VAULT_CACERT="+vault.CAFile
	token := "VAULT_TOKEN=" + vault.Login(t, vault.AddAppRole(t, "approle", "node-1", "pki"))
	shell := []string{address, ca, token}
	writeEnv := func(secret string, plain ...string) {
		rig.Write(t, m.path("secrets/issuer.env"), secret+"\n")
		rig.Write(t, m.path("etc/healthcert/issuer.env"), strings.Join(plain, "\n")+"\n")
	}
	rig.Must(t, os.Mkdir(m.path("secrets"), 0o700))
	run := func(command string, flags ...string) rig.Cmd {
		const script = `mkdir /var/lib/healthcert && ln -s "$0" /var/lib/healthcert/secrets && exec healthcert "$@"`
		return m.run(t, append([]string{"sh", "-c", script, m.path("secrets"), command}, flags...)...).
			With("SSL_CERT_FILE=", "SSL_CERT_DIR=", // the test's own shell may have any of these
				"HTTP_PROXY=", "HTTPS_PROXY=", "NO_PROXY=", "http_proxy=", "https_proxy=", "no_proxy=")
	}
	const fix = "the issuer block or /etc/healthcert/issuer.env, and a token or key in /var/lib/healthcert/secrets/issuer.env"
	block := rig.Write(t, filepath.Join(rig.Dir(t), "issuer.hcl"), `issuer "vault" {}`)
	flags := append(m.paths(), "--consul-token-file", m.tokenFile, "--issuer-config", block)
	up := run("up", flags...)

	t.Log("up ignores the shell, and names its variables but not their values")
	refused := up.With(shell...).Exits(t, 1, "shell's VAULT_ADDR, VAULT_CACERT, VAULT_TOKEN,", fix, "Rolled back")
	rig.Lacks(t, refused.Output(), strings.TrimPrefix(token, "VAULT_TOKEN="))
	rig.Lacks(t, up.Exits(t, 1, "set address").Output(), fix)

	t.Log("a set-up that starts nothing uses the shell, and its identity proves nothing to up")
	run("bootstrap", flags...).With(shell...).Exits(t, 0, "issued", "will not inherit", "issuer.env")
	run("up", "--no-start").With(shell...).Exits(t, 0, "will not inherit")
	up.Exits(t, 1, "the renewer could not renew", "set address")
	writeEnv("VAULT_TOKEN=wrong", address, ca)
	up.With(shell...).Exits(t, 1, "the renewer could not renew", "shell's VAULT_TOKEN,", fix)
	rig.Equal(t, m.units(), "")

	t.Log("issuer.env is enough, and the shell cannot spoil it")
	writeEnv(token, address, ca)
	rig.Lacks(t, up.With("VAULT_TOKEN=wrong").Exits(t, 0, "verified").Output(), "will not inherit")
	rig.Equal(t, runJSON(t, up.With(vault.Env()...), 0).Changed, false)
	run("verify").Must(t)
	run("issue").Exits(t, 0, "issued")
	rig.Must(t, os.Remove(filepath.Join(m.Identity, "current")))
	run("renew", "--once").Must(t)

	t.Log("by hand, issuer.env comes first, and the shell fills in the rest")
	run("issue").With("VAULT_TOKEN=wrong").Exits(t, 0, "issued")
	run("revoke", "consul").Exits(t, 1, "issued", "a node's policy has no revoke")
	writeEnv("", address, ca)
	run("issue").Exits(t, 1, "there is no token")
	run("issue").With(token).Exits(t, 0, "issued")
	writeEnv(token, address, ca)

	t.Log("a source of CRLs is asked as the renewer will")
	peer := rig.StartVault(t)
	peer.MountDelegate(t, "pki", m.Nomad.CA)
	signer := rig.Write(t, filepath.Join(rig.Dir(t), "signer.pem"), peer.Read(t, "pki/cert/ca").Text(t, "certificate"))
	crl := []string{"--crl", peer.URL + "/v1/pki/crl", "--crl-signer", signer}
	roots := "SSL_CERT_FILE=" + peer.CAFile
	run("up", crl...).With(roots).Exits(t, 1, "unknown CA", "shell's SSL_CERT_FILE,", fix)
	run("bootstrap", crl...).With(roots).Must(t)
	run("down").Must(t)
	up.With(roots).Exits(t, 1, "unknown CA", "shell's SSL_CERT_FILE,", fix)
	writeEnv(token, address, ca, roots)
	up.Exits(t, 0, "verified")

	t.Log("the renewer is restarted once for a change in issuer.env")
	writeEnv(token, address, ca, roots, "NO_PROXY=example.test")
	up.Exits(t, 0, "restarted     "+renewer)
	rig.Equal(t, runJSON(t, up, 0).Changed, false)

	t.Log("while the renewer runs, an outage does not stop up")
	vault.Kill()
	peer.Kill()
	up.With(vault.Env()...).Exits(t, 0, "the renewer could not renew", "shell's VAULT_TOKEN,")
	run("down").Must(t)
}
