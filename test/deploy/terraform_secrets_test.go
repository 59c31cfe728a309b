package deploy_test

import (
	"maps"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/test/rig"
)

const holdsASecret = "An input holds a private key, a token"

// planNode plans the node module for a node with an AppRole, with some variables changed.
func planNode(t *testing.T, w workspace, change rig.Fields) rig.Cmd {
	t.Helper()
	variables := rig.Fields{
		"name":    "node-1",
		"vault":   rig.Fields{"address": "https://vault.invalid", "mount": "healthcert"},
		"approle": rig.Fields{"mount": "approle", "role_id": "id"},
	}
	maps.Copy(variables, change)
	w.set(t, variables)
	return w.command("plan")
}

func TestTerraformTakesTheCRLsThatHealthcertTakes(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t, "tofu", "node")
	var taken []string
	for _, source := range []string{
		"/etc/fleet.crl", "/etc/a@b?token=1", "https://crl.invalid", "HTTP://[::1]:8500/v1/kv/crl?raw",
		"https://crl.invalid/a:b@c", "https://crl.invalid/token?tokens=1",

		"", "ftp://crl.invalid/crl", "https:///crl", "https://:8200/crl",
		"https://me:sesame@crl.invalid/crl", "https://sesame@crl.invalid", "HTTPS://:sesame@[::1]/crl",
		"https://me:open/sesame@crl.invalid", "https://me:$sesame@crl.invalid",
		"http://crl.invalid/crl?raw&token=sesame", "http://crl.invalid?%74oke%6E=sesame", "http://crl.invalid/?token",
	} {
		_, err := config.ParseCRLSource(source, "/")
		if err == nil {
			taken = append(taken, source)
			continue
		}
		// Terraform's error quotes a line of a file that sets the variable, but not the environment.
		plan := planNode(t, w, nil).With(`TF_VAR_crl=["/etc/fleet.crl", "` + source + `"]`)
		rig.Lacks(t, plan.Exits(t, 1, "Invalid value for variable").Output(), "sesame")
	}
	rig.Equal(t, len(taken), 6)
	planNode(t, w, rig.Fields{"crl": taken}).Must(t)
}

func TestTerraformKeepsSecretsOutOfUserData(t *testing.T) {
	t.Parallel()
	const uuid = "0b7d2e4a-3f9a-1c0b-7d2e-4a653f9a1c0b"
	key := rig.Read(t, rig.NewCA(t).KeyFile)
	w := newWorkspace(t, "tofu", "node")
	vaultWith := func(change rig.Fields) rig.Fields {
		vault := rig.Fields{"address": "https://vault.invalid", "mount": "healthcert"}
		maps.Copy(vault, change)
		return rig.Fields{"vault": vault}
	}
	secretIDForPath := rig.Fields{"mount": "a", "role_id": "id", "secret_id_file": uuid}
	command := func(args ...string) rig.Fields { return rig.Fields{"commands": [][]string{args}} }
	for _, refusal := range []struct {
		change rig.Fields
		want   string
	}{
		{vaultWith(rig.Fields{"address": "https://me:sesame@vault.invalid"}), "Vault's address must be"},
		{vaultWith(rig.Fields{"address": "https://vault.invalid/?key=sesame"}), "Vault's address must be"},
		{vaultWith(rig.Fields{"client_cert_file": "/c.pem"}), "Set both client_cert_file"},
		{vaultWith(rig.Fields{"client_cert_file": "/c.pem", "client_key_file": key}), holdsASecret},
		{vaultWith(rig.Fields{"ca_pem": key}), holdsASecret},
		{rig.Fields{"crl": []string{"/fleet.crl"}, "crl_signers_pem": key}, holdsASecret},
		{rig.Fields{"consul_token_file": uuid}, "holds the secret itself"},
		{rig.Fields{"approle": secretIDForPath}, "holds the secret itself"},
		{rig.Fields{"crl": []string{"https://crl.invalid/?ref=main&private_token=sesame"}}, holdsASecret},
		{rig.Fields{"crl": []string{"https://crl.invalid/?Password=sesame"}}, holdsASecret},
		{rig.Fields{"crl": []string{"me:sesame@crl.invalid/crl"}}, holdsASecret},
		{command("echo", key), holdsASecret},
		{command("vault", "unwrap", "hvs."+strings.Repeat("a", 24)), holdsASecret},
		{command("vault", "unwrap", "s."+strings.Repeat("a", 24)), holdsASecret},
		{command("consul", "kv", "get", "-token", uuid, "key"), holdsASecret},
		{command("echo", "eyJhbGciOiJFUzI1NiJ9.eyJzdWIiOiJhIn0.c2ln"), holdsASecret},
		{command("env", "AWS_SECRET_ACCESS_KEY="+strings.Repeat("a", 40), "aws"), holdsASecret},
		{command("curl", "https://me:sesame@files.invalid/agent.pem"), holdsASecret},
		{command("curl", "https://files.invalid/agent.pem?token=sesame"), holdsASecret},
	} {
		planNode(t, w, refusal.change).Exits(t, 1, refusal.want)
	}

	harmless := vaultWith(rig.Fields{"client_cert_file": "/c.pem", "client_key_file": "/k.pem"})
	harmless["approle"] = rig.Fields{"mount": "approle", "role_id": uuid}
	harmless["commands"] = [][]string{{"sh", "-c", `curl "https://me:$PASSWORD@files.invalid:8443/?token=$TOKEN"`}}
	planNode(t, w, harmless)
	w.command("apply", "-auto-approve").Must(t)
	block := decode(t, w).byPath()["/etc/healthcert/issuer.json"]
	issuer, err := config.LoadIssuer(rig.Write(t, filepath.Join(rig.Dir(t), "issuer.json"), block))
	rig.Must(t, err)
	rig.Equal(t, issuer.Vault.ClientCertFile+" "+issuer.Vault.ClientKeyFile, "/c.pem /k.pem")
}

// On a first plan, the Vault module's outputs are not known yet.
func TestTerraformRefusesASecretBesideAnUnknownInput(t *testing.T) {
	t.Parallel()
	for _, program := range []string{"tofu", "terraform"} {
		w := newWorkspace(t, program, ".")
		plan := func(line string) rig.Cmd {
			rig.Write(t, filepath.Join(w.dir, "main.tf"), `
resource "terraform_data" "later" {}

module "node" {
  source  = "./node"
  name    = "node-1"
  vault   = { address = "https://vault.invalid", mount = terraform_data.later.id }
  approle = { mount = "approle", role_id = terraform_data.later.id }
  `+line+`
}`)
			return w.command("plan")
		}
		control := plan(`crl = ["https://vault.invalid${terraform_data.later.id}"]`)
		w.command("init").Must(t)
		control.Must(t)
		plan(`crl = [terraform_data.later.id, "https://me:sesame@crl.invalid"]`).Exits(t, 1, "A CRL's URL must be")
		plan(`commands = [["curl", "https://me:sesame@files.invalid"]]`).Exits(t, 1, holdsASecret)
	}
}
