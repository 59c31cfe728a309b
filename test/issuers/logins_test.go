package issuers_test

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.step.sm/crypto/jose"

	"github.com/healthcert/healthcert/internal/pki/pemfile/keyfile"
	"github.com/healthcert/healthcert/test/rig"
)

// autoAuthMethod returns the method block with which a Vault Agent logs in.
func autoAuthMethod(mount string, role rig.AppRole) []rig.Fields {
	return []rig.Fields{{"type": "approle", "mount_path": "auth/" + mount, "config": rig.Fields{"role_id_file_path": role.RoleIDFile, "secret_id_file_path": role.SecretIDFile}}}
}

func signsThroughAProxy(t *testing.T, r nodePage, v *rig.Vault) {
	dir := rig.Dir(t)
	r.Replacements = append(r.Replacements, "/run/vault-agent", dir)
	role := v.AddAppRole(t, enableAppRole(t, v, "proxy"), "node-1", "healthcert")
	config := rig.Write(t, filepath.Join(dir, "agent.json"), rig.Fields{
		"auto_auth": rig.Fields{"method": autoAuthMethod("proxy", role)},
		"api_proxy": rig.Fields{"use_auto_auth_token": true},
		"listener":  []rig.Fields{{"unix": rig.Fields{"address": filepath.Join(dir, "api.sock"), "tls_disable": true, "require_request_header": true}}},
	}.JSON(t))
	agent := v.CLI(t, "agent", "-config", config).With("VAULT_TOKEN=").Start(t)
	agent.Await(t, "the agent has a token", agent.Logged("authentication successful"))
	bootstrap := r.saveIssuer(t, "Go through a Vault Agent or Proxy")
	agent.Await(t, "it signs", bootstrap.ExitsWith(t, 0))
	r.node.Healthcert(t, "revoke", "consul").Exits(t, 0, "issued", "at the CA")
	rig.Equal(t, strings.Count(agent.Log(), "authentication successful"), 1) // so its token was not revoked

	rig.Edit(t, r.node.Config, `issuer "vault" {`, "issuer \"vault\" {\nrole = \"other\"")
	r.node.Healthcert(t, "issue").Exits(t, 1, "denied", "use_auto_auth_token", "healthcert config vault-policy")
}

func logsInWithAJWT(t *testing.T, r nodePage, v *rig.Vault) {
	const heading = "Log in with a JWT"
	key, err := keyfile.NewKey()
	rig.Must(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	rig.Must(t, err)
	publicFile := rig.Write(t, filepath.Join(r.Dir, "jwt.pem"), pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public}))
	r.Replacements = append(r.Replacements, "jwks_url=https://nomad.example.com:4646/.well-known/jwks.json", "jwt_validation_pubkeys=@"+publicFile, "/secrets", r.Dir)
	r.Follow(t, heading)
	defer r.Follow(t, "Write the role and the policy")

	signer, err := jose.NewSigner(jose.SigningKey{Key: key}, nil)
	rig.Must(t, err)
	file := filepath.Join(r.Dir, "nomad_vault.jwt")
	place := func(namespace string, life time.Duration) string {
		token, err := jose.Signed(signer).Claims(map[string]any{
			"aud": "vault.io", "nomad_job_id": "node-1", "nomad_namespace": namespace, "nbf": time.Now().Add(-2 * time.Hour).Unix(), "exp": time.Now().Add(life).Unix(),
		}).CompactSerialize()
		rig.Must(t, err)
		rig.Write(t, file, token)
		return token
	}
	bootstrap := r.saveIssuer(t, heading)
	place("default", time.Hour)
	bootstrap.Exits(t, 1, "auth/jwt/login", "nomad_namespace")
	expired := place("monitoring", -time.Hour)
	rig.Lacks(t, bootstrap.Exits(t, 1, file+" has not expired").Output(), expired)
	place("monitoring", time.Hour)
	r.saveIssuer(t, heading, "--node", "node-2").Exits(t, 1, "not valid for this role")
	r.saveIssuer(t, heading).Exits(t, 0, "healthcert://node-1.global.nomad/health")

	v.Write(t, "auth/jwt/config", rig.Fields{"jwt_validation_pubkeys": rig.Read(t, publicFile), "default_role": "checker"})
	rig.Edit(t, r.node.Config, `"checker"`, `""`)
	r.node.Healthcert(t, "issue").Must(t)
	rig.Must(t, os.Remove(file))
	r.node.Healthcert(t, "issue").Exits(t, 1, "cannot read "+file)
}
