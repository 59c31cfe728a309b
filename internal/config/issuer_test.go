package config_test

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/test/rig"
)

func vaultBlock(lines string) string { return "issuer \"vault\" {\n" + lines + "\n}\n" }

func parseIssuer(t *testing.T, block string) config.Issuer {
	t.Helper()
	c, err := config.Parse(path, []byte(minimal+block))
	rig.Must(t, err)
	return c.Issuer
}

func TestVaultLogins(t *testing.T) {
	for auth, want := range map[string]config.VaultAuth{
		``:                                  {Method: config.AuthToken},
		`auth "token" { token_file = "t" }`: {Method: config.AuthToken, TokenFile: "/etc/hc/t"},
		`auth "cert" { role = "r" }`:        {Method: config.AuthCert, Role: "r"},
		"auth \"approle\" {\nmount = \"a/b/\"\nrole_id_file = \"r\"\nsecret_id_file = \"/s\"\nsecret_id_wrapped = true\n}": {
			Method: config.AuthAppRole, Mount: "a/b", RoleIDFile: "/etc/hc/r", SecretIDFile: "/s", SecretIDWrapped: true,
		},
		"auth \"aws\" {\nrole = \"r\"\nregion = \"eu-west-1\"\nserver_id = \"v\"\n}": {Method: config.AuthAWS, Role: "r", Region: "eu-west-1", ServerID: "v"},
		`auth "jwt" { token_file = "t" }`:                                            {Method: config.AuthJWT, TokenFile: "/etc/hc/t"},
		"auth \"kubernetes\" {\nrole = \"r\"\ntoken_file = \"/t\"\n}":                {Method: config.AuthKubernetes, Role: "r", TokenFile: "/t"},
	} {
		issuer := parseIssuer(t, vaultBlock(auth))
		rig.Equal(t, *issuer.Vault, config.VaultIssuer{Mount: "pki", Auth: want})
		rig.Equal(t, issuer.UsesAgentCert(), want.Method == config.AuthCert)
	}
}

func TestStepCAKeys(t *testing.T) {
	const block = "issuer \"step-ca\" {\nurl = \"https://ca:9000\"\nprovisioner = \"a@b\"\n"
	jwk := parseIssuer(t, block+"ca_file = \"root.pem\"\npassword_file = \"p\"\n}")
	rig.Equal(t, *jwk.StepCA, config.StepCAIssuer{URL: "https://ca:9000", CAFile: "/etc/hc/root.pem", Provisioner: "a@b", PasswordFile: "/etc/hc/p"})
	rig.Equal(t, jwk.UsesAgentCert(), false)
	rig.Equal(t, parseIssuer(t, block+"}").UsesAgentCert(), true)
}

func TestAnIssuerFileHoweverItWasSaved(t *testing.T) {
	dir := t.TempDir()
	want := config.VaultIssuer{
		Address: "https://vault:8200", Namespace: "team", CAFile: filepath.Join(dir, "ca.pem"), Mount: "a/pki", Role: "r",
		Auth: config.VaultAuth{Method: config.AuthCert},
	}
	for _, text := range []string{
		vaultBlock("address = \"https://vault:8200\"\nnamespace = \"team\"\nca_file = \"ca.pem\"\nmount = \"/a/pki/\"\nrole = \"r\"\nauth \"cert\" {}"),
		`{"issuer": {"vault": {"address": "https://vault:8200", "namespace": "team", "ca_file": "ca.pem", "mount": "a/pki", "role": "r", "auth": {"cert": {}}}}}`,
	} {
		for _, saved := range rig.Saved(text) {
			issuer, err := config.LoadIssuer(rig.Write(t, filepath.Join(dir, "issuer.hcl"), saved))
			rig.Must(t, err)
			rig.Equal(t, *issuer.Vault, want)
		}
	}
}

func TestIssuerMistakesAreNamed(t *testing.T) {
	for block, want := range map[string]string{
		vaultBlock(`address = "vault:8200"`):                                                ":6: address is wrong: it must be a URL that starts with https://",
		vaultBlock(`address = "https://me:sesame@vault"`):                                   ":6: address is wrong: it may hold no user, password",
		vaultBlock(`address = "https://:8200"`):                                             ":6: address is wrong: it names no host",
		vaultBlock(`address = "unix://vault.sock"`):                                         ":6: address is wrong: it needs an absolute path",
		vaultBlock(`mount = "pki/../sys"`):                                                  `:6: mount: "pki/../sys" is not a path in Vault`,
		vaultBlock(`client_cert_file = "c"`):                                                ":5: client_cert_file and client_key_file go together",
		vaultBlock(`client_key_file = "k"`):                                                 ":5: client_cert_file and client_key_file go together",
		vaultBlock(`role = "*"`):                                                            `:6: role: "*" is not a path in Vault`,
		vaultBlock(`token = "sesame"`):                                                      `:6: unknown key "token"`,
		vaultBlock(`auth "ldap" { user = "a" }`):                                            `:6: unknown auth method "ldap"`,
		vaultBlock(`auth "approle" {}`):                                                     ":6: role_id_file is required in the auth block",
		vaultBlock(`auth "jwt" { role = "r" }`):                                             ":6: token_file is required in the auth block",
		vaultBlock(`auth "kubernetes" {}`):                                                  ":6: role is required in the auth block",
		vaultBlock(`auth "token" { mount = "a" }`):                                          `:6: unknown key "mount"`,
		vaultBlock("auth \"cert\" {}\nauth \"aws\" {}"):                                     ":7: there may be only one auth block",
		`issuer "step-ca" { provisioner = "a" }`:                                            ":5: url is required",
		`issuer "step-ca" { url = "https://ca" }`:                                           ":5: provisioner is required",
		`issuer "step-ca" { url = "http://ca" }`:                                            ":5: url is wrong: it must be a URL that starts with https://",
		`issuer "step-ca" { password = "sesame" }`:                                          `:5: unknown key "password"; the nearest known key is "password_file"`,
		vaultBlock("auth \"approle\" {\nrole_id_file = \"r\"\nsecret_id_wrapped = true\n}"): ":8: secret_id_wrapped needs secret_id_file",
	} {
		_, err := config.Parse(path, []byte(minimal+block))
		rig.Fails(t, err, path+want)
		rig.Lacks(t, err.Error(), "sesame")
	}
}

func FuzzParseVaultPath(f *testing.F) {
	for _, seed := range []string{"pki", "/a/b/", "a//b", "a/../b", `a" {}`, "+", "a*b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		if parsed, err := config.ParseVaultPath(s); err == nil {
			rig.Equal(t, filepath.Clean("/"+parsed), "/"+parsed)
			rig.Equal(t, strings.ContainsAny(parsed, "\"\\*+{}$%?# \n"), false)
		}
	})
}
