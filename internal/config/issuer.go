package config

import "github.com/healthcert/healthcert/internal/file/readfile"

// Issuer is the issuer block. At most one of its kinds is set.
type Issuer struct {
	Local  *LocalIssuer
	Vault  *VaultIssuer
	StepCA *StepCAIssuer
	// Source is the block as it was read, for bootstrap to copy. Nil if there is none.
	Source *Source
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
	return i.Vault != nil && i.Vault.Auth.Method == AuthCert || i.StepCA != nil && i.StepCA.PasswordFile == ""
}

// LoadIssuer reads a file that holds one issuer block and nothing else.
func LoadIssuer(path string) (Issuer, error) {
	data, err := readfile.Text(path, readfile.MaxConfig)
	if err != nil {
		return Issuer{}, &Error{err}
	}
	root, err := open(path, data)
	if err != nil {
		return Issuer{}, err
	}
	issuer := readIssuer(root)
	if issuer.Source == nil {
		root.fail("", "an issuer block is required")
	}
	return issuer, root.finish()
}

func readIssuer(root *block) Issuer {
	b := root.block("issuer", "kind")
	if b == nil {
		return Issuer{}
	}
	issuer := Issuer{Source: b.source}
	switch b.label() {
	case "local":
		issuer.Local = &LocalIssuer{
			CertFile:        b.requiredPath("cert_file"),
			KeyFile:         b.requiredPath("key_file"),
			KeyPasswordFile: b.path("key_password_file", ""),
		}
	case "vault":
		issuer.Vault = readVault(b)
	case "step-ca":
		issuer.StepCA = &StepCAIssuer{
			URL:          b.checkURL("url", b.requiredText("url"), "https"),
			CAFile:       b.path("ca_file", ""),
			Provisioner:  b.requiredText("provisioner"),
			PasswordFile: b.path("password_file", ""),
		}
	default:
		b.reject(`unknown issuer %q: use "local", "vault" or "step-ca"`, b.label())
	}
	return issuer
}

func (b *block) checkURL(key, address string, schemes ...string) string {
	if err := readfile.CheckURL(address, schemes...); address != "" && err != nil {
		b.fail(key, "%s is wrong: %v", key, err)
	}
	return address
}
