package config

import (
	"github.com/healthcert/healthcert/internal/config/hclfile"
	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
)

// Issuer is the issuer block. At most one of its kinds is set.
type Issuer struct {
	Local  *LocalIssuer
	Vault  *VaultIssuer
	StepCA *StepCAIssuer
	// Source is the block as it was read, for bootstrap to copy. Nil if there is none.
	Source *hclfile.Source
}

// LocalIssuer is issuer "local".
type LocalIssuer struct {
	CertFile        string
	KeyFile         string
	KeyPasswordFile string
}

// StepCAIssuer is issuer "step-ca". Without PasswordFile, the provisioner is X5C.
type StepCAIssuer struct {
	URL          string
	CAFile       string
	Provisioner  string
	PasswordFile string
}

// UsesAgentCert reports whether the issuer's credential is the agent's own certificate.
func (i Issuer) UsesAgentCert() bool {
	if i.Vault != nil {
		return i.Vault.Auth.Method == AuthCert && i.Vault.ClientCertFile == ""
	}
	return i.StepCA != nil && i.StepCA.PasswordFile == ""
}

// Files returns the files that each renewal reads. Some may be "".
func (i Issuer) Files() []string {
	switch {
	case i.Vault != nil:
		v := i.Vault
		files := []string{v.CAFile, v.ClientCertFile, v.ClientKeyFile, v.Auth.TokenFile, v.Auth.RoleIDFile}
		if v.Auth.SecretIDWrapped { // the file is read only once, and the unwrapped secret ID is kept
			return files
		}
		return append(files, v.Auth.SecretIDFile)
	case i.StepCA != nil:
		return []string{i.StepCA.CAFile, i.StepCA.PasswordFile}
	case i.Local != nil:
		return []string{i.Local.CertFile, i.Local.KeyFile, i.Local.KeyPasswordFile}
	}
	return nil
}

// LoadIssuer reads a file that holds one issuer block and nothing else.
func LoadIssuer(path string) (Issuer, error) {
	data, err := readfile.Text(path, readfile.MaxConfig)
	if err != nil {
		return Issuer{}, &Error{Err: err}
	}
	root, err := hclfile.Parse(path, data)
	if err != nil {
		return Issuer{}, err
	}
	issuer := readIssuer(root)
	if issuer.Source == nil {
		root.Fail("", "an issuer block is required")
	}
	return issuer, root.Finish()
}

func readIssuer(root *hclfile.Block) Issuer {
	b := root.Block("issuer", "kind")
	if b == nil {
		return Issuer{}
	}
	issuer := Issuer{Source: b.Source}
	switch b.Label() {
	case "local":
		issuer.Local = &LocalIssuer{
			CertFile:        b.RequiredPath("cert_file"),
			KeyFile:         b.RequiredPath("key_file"),
			KeyPasswordFile: b.Path("key_password_file", ""),
		}
	case "vault":
		issuer.Vault = readVault(b)
	case "step-ca":
		issuer.StepCA = &StepCAIssuer{
			URL:          checkURL(b, "url", b.RequiredText("url"), "https"),
			CAFile:       b.Path("ca_file", ""),
			Provisioner:  b.RequiredText("provisioner"),
			PasswordFile: b.Path("password_file", ""),
		}
	default:
		b.Reject(`unknown issuer %q: use "local", "vault" or "step-ca"`, b.Label())
	}
	return issuer
}

func checkURL(b *hclfile.Block, key, address string, schemes ...string) string {
	if address == "" {
		return ""
	}
	if err := network.CheckServerURL(address, schemes...); err != nil {
		b.Fail(key, "%s is wrong: %v", key, err)
	}
	return address
}
