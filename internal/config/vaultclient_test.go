package config_test

import (
	"net/url"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/test/rig"
)

func TestWhichClientCertificateVaultGets(t *testing.T) {
	for _, name := range []string{"VAULT_ADDR", "VAULT_CACERT", "VAULT_NAMESPACE", "VAULT_TOKEN"} {
		t.Setenv(name, "")
	}
	t.Setenv("VAULT_CLIENT_CERT", "/env.pem")
	t.Setenv("VAULT_CLIENT_KEY", "/env.key")
	const keys = "client_cert_file = \"own.pem\"\nclient_key_file = \"own.key\"\n"
	for lines, want := range map[string]struct {
		files, variables string
		usesAgentCert    bool
	}{
		"":                      {files: "/env.pem /env.key", variables: "VAULT_CLIENT_CERT VAULT_CLIENT_KEY"},
		keys:                    {files: "/etc/hc/own.pem /etc/hc/own.key"},
		`auth "cert" {}`:        {files: "/agent.pem /agent.key", usesAgentCert: true},
		keys + `auth "cert" {}`: {files: "/etc/hc/own.pem /etc/hc/own.key"},
	} {
		c := config.Config{Issuer: parseIssuer(t, vaultBlock(lines))}
		c.Agent.CertFile, c.Agent.KeyFile = "/agent.pem", "/agent.key"
		certFile, keyFile := c.VaultClientCert()
		rig.Equal(t, certFile+" "+keyFile, want.files)
		rig.Equal(t, strings.Join(c.Issuer.Vault.VariablesInUse(), " "), want.variables)
		rig.Equal(t, c.Issuer.UsesAgentCert(), want.usesAgentCert)
	}
}

func TestWhichURLsAreVaults(t *testing.T) {
	t.Setenv("VAULT_ADDR", "https://env:8200")
	withBlock := &config.Config{Issuer: parseIssuer(t, vaultBlock(`address = "https://vault"`))}
	isVault := func(c *config.Config, text string) bool {
		u, err := url.Parse(text)
		rig.Must(t, err)
		return c.IsVault(u)
	}
	for text, want := range map[string]bool{
		"https://vault/v1/pki/crl":      true,
		"https://VAULT:443/v1/pki/crl":  true,
		"https://vault:8200/v1/pki/crl": false,
		"https://vault.other/":          false,
		"http://vault:443/":             false,
		"https://env:8200/v1/pki/crl":   false,
	} {
		rig.Equal(t, isVault(withBlock, text), want)
	}
	rig.Equal(t, isVault(&config.Config{}, "https://env:8200/v1/pki/crl"), true)
}
