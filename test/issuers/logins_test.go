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

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

// autoAuthMethod returns the method block with which a Vault Agent logs in.
func autoAuthMethod(mount string, role rig.AppRole) []rig.Fields {
	return []rig.Fields{{"type": "approle", "mount_path": "auth/" + mount, "config": rig.Fields{
		"role_id_file_path": role.RoleIDFile, "secret_id_file_path": role.SecretIDFile,
		"remove_secret_id_file_after_reading": false,
	}}}
}

// vaultAgentDir stands for the page's /run/vault-agent.
func (r nodePage) vaultAgentDir() string { return filepath.Join(r.node.Dir, "vault-agent") }

// sinkAgent returns a Vault Agent that logs in, writes its token into dir, and exits.
func sinkAgent(t *testing.T, v *rig.Vault, method []rig.Fields, dir string) rig.Cmd {
	t.Helper()
	sink := rig.Fields{"type": "file", "config": rig.Fields{"path": filepath.Join(dir, "token")}}
	config := rig.Write(t, filepath.Join(dir, "agent.json"), rig.Fields{
		"exit_after_auth": true,
		"auto_auth":       rig.Fields{"method": method, "sinks": []rig.Fields{{"sink": sink}}},
	}.JSON(t))
	return v.CLI(t, "agent", "-config", config).With("VAULT_TOKEN=")
}

// startProxy starts a Vault Agent that adds its token to the requests at a socket in dir.
func startProxy(t *testing.T, v *rig.Vault, method []rig.Fields, dir string) *rig.Process {
	t.Helper()
	socket := rig.Fields{"address": filepath.Join(dir, "api.sock"), "tls_disable": true, "require_request_header": true}
	config := rig.Write(t, filepath.Join(dir, "agent.json"), rig.Fields{
		"auto_auth": rig.Fields{"method": method},
		"api_proxy": rig.Fields{"use_auto_auth_token": true},
		"listener":  []rig.Fields{{"unix": socket}},
	}.JSON(t))
	agent := v.CLI(t, "agent", "-config", config).With("VAULT_TOKEN=").Start(t)
	agent.Await(t, "the agent has a token", agent.Logged("authentication successful"))
	return agent
}

func signsThroughAProxy(t *testing.T, r nodePage, v *rig.Vault) {
	role := v.AddAppRole(t, enableAppRole(t, v, "proxy"), "node-1", "healthcert")
	agent := startProxy(t, v, autoAuthMethod("proxy", role), r.vaultAgentDir())
	bootstrap := r.saveIssuer(t, "Go through a Vault Agent or Proxy")
	agent.Await(t, "it signs", bootstrap.ExitsWith(t, 0))
	r.issue(t)
	rig.Equal(t, strings.Count(agent.Log(), "authentication successful"), 1) // so its token was not revoked

	rig.Edit(t, r.node.Config, `issuer "vault" {`, "issuer \"vault\" {\nrole = \"other\"")
	r.node.Healthcert(t, "issue").Exits(t, 1, "denied", "use_auto_auth_token", "healthcert config vault-policy")
}

// A jwtSigner stands for Nomad or Kubernetes.
type jwtSigner struct {
	signer        jose.Signer
	publicKeyFile string
}

func newJWTSigner(t *testing.T) jwtSigner {
	t.Helper()
	key, err := pemfile.NewKey()
	rig.Must(t, err)
	public, err := x509.MarshalPKIXPublicKey(key.Public())
	rig.Must(t, err)
	signer, err := jose.NewSigner(jose.SigningKey{Key: key}, nil)
	rig.Must(t, err)
	text := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: public})
	return jwtSigner{signer, rig.Write(t, filepath.Join(rig.Dir(t), "jwt.pem"), text)}
}

func (s jwtSigner) sign(t *testing.T, life time.Duration, claims map[string]any) string {
	t.Helper()
	claims["nbf"], claims["exp"] = time.Now().Add(-2*time.Hour).Unix(), time.Now().Add(life).Unix()
	token, err := jose.Signed(s.signer).Claims(claims).CompactSerialize()
	rig.Must(t, err)
	return token
}

// followJWTLogin follows the page with the signer's key in place of Nomad's.
func (r nodePage) followJWTLogin(t *testing.T, s jwtSigner) {
	t.Helper()
	const nomadsKeys = "jwks_url=https://nomad.example.com:4646/.well-known/jwks.json"
	r.Replacements = append(r.Replacements, nomadsKeys, "jwt_validation_pubkeys=@"+s.publicKeyFile)
	r.Follow(t, "Log in with a JWT")
}

func (r nodePage) jwtFile() string { return filepath.Join(r.node.Dir, "nomad_vault.jwt") }

// placeJWT writes the node's JWT, and returns the file's path.
func (r nodePage) placeJWT(t *testing.T, jwt string) string {
	t.Helper()
	return rig.Write(t, r.jwtFile(), jwt)
}

func logsInWithAJWT(t *testing.T, r nodePage, v *rig.Vault) {
	const heading = "Log in with a JWT"
	nomad, file := newJWTSigner(t), r.jwtFile()
	r.followJWTLogin(t, nomad)
	place := func(namespace string, life time.Duration) string {
		claims := rig.Fields{"aud": "vault.io", "nomad_job_id": "node-1", "nomad_namespace": namespace}
		token := nomad.sign(t, life, claims)
		r.placeJWT(t, token)
		return token
	}
	bootstrap := r.saveIssuer(t, heading)
	place("default", time.Hour)
	bootstrap.Exits(t, 1, "auth/jwt/login", "nomad_namespace")
	anyNode := nomad.sign(t, time.Hour, rig.Fields{"aud": "vault.io", "nomad_job_id": "*", "nomad_namespace": "monitoring"})
	r.placeJWT(t, anyNode)
	bootstrap.Exits(t, 1, "auth/jwt/login", "nomad_job_id")
	expired := place("monitoring", -time.Hour)
	rig.Lacks(t, bootstrap.Exits(t, 1, file+" has not expired").Output(), expired)
	place("monitoring", time.Hour)
	r.saveIssuer(t, heading, "--node", "node-2").Exits(t, 1, "not valid for this role")
	r.saveIssuer(t, heading).Exits(t, 0, "healthcert://node-1.global.nomad/health")

	v.Write(t, "auth/jwt/config", rig.Fields{
		"jwt_validation_pubkeys": rig.Read(t, nomad.publicKeyFile), "default_role": "checker",
	})
	rig.Edit(t, r.node.Config, `"checker"`, `""`)
	r.node.Healthcert(t, "issue").Must(t)
	rig.Must(t, os.Remove(file))
	r.node.Healthcert(t, "issue").Exits(t, 1, "cannot read "+file)
}
