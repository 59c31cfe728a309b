package config

import (
	"cmp"
	"net"
	"net/url"
	"os"
	"slices"
	"strings"
)

// VaultClientCert returns the files of the certificate that this host presents to Vault, or "" for none.
// The issuer block's keys come first, then the agent's certificate if the login is cert, then Vault's variables.
func (c *Config) VaultClientCert() (certFile, keyFile string) {
	v := c.Issuer.Vault
	switch {
	case v != nil && v.ClientCertFile != "":
		return v.ClientCertFile, v.ClientKeyFile
	case v != nil && v.Auth.Method == AuthCert:
		return c.Agent.CertFile, c.Agent.KeyFile
	}
	return os.Getenv("VAULT_CLIENT_CERT"), os.Getenv("VAULT_CLIENT_KEY")
}

// IsVault reports whether a URL has the host and port of this host's Vault: the issuer block's, or else VAULT_ADDR's.
func (c *Config) IsVault(u *url.URL) bool {
	address := os.Getenv("VAULT_ADDR")
	if v := c.Issuer.Vault; v != nil && v.Address != "" {
		address = v.Address
	}
	vault, err := url.Parse(address)
	if err != nil || vault.Scheme != "https" || u.Scheme != "https" {
		return false
	}
	return strings.EqualFold(httpsHostPort(vault), httpsHostPort(u))
}

func httpsHostPort(u *url.URL) string {
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "443"))
}

// VariablesInUse names the variables of this process that fill in for a setting of the block.
func (v *VaultIssuer) VariablesInUse() (names []string) {
	hasNoClientCert := v.ClientCertFile == "" && v.Auth.Method != AuthCert
	for name, isUsed := range map[string]bool{
		"VAULT_ADDR":        v.Address == "",
		"VAULT_CACERT":      v.CAFile == "",
		"VAULT_CLIENT_CERT": hasNoClientCert,
		"VAULT_CLIENT_KEY":  hasNoClientCert,
		"VAULT_NAMESPACE":   v.Namespace == "",
		"VAULT_TOKEN":       v.Auth.Method == AuthToken && v.Auth.TokenFile == "",
	} {
		if isUsed && os.Getenv(name) != "" {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}
