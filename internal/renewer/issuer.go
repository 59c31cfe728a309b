package renewer

import (
	"cmp"
	"log/slog"
	"path/filepath"

	"github.com/healthcert/healthcert/internal/config"
	"github.com/healthcert/healthcert/internal/pki/delegate"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/local"
	"github.com/healthcert/healthcert/issuer/stepca"
	"github.com/healthcert/healthcert/issuer/vault"
)

// NewIssuer returns the issuer that the config names. It sends no request.
func NewIssuer(c *config.Config, log *slog.Logger) (issuer.Issuer, error) {
	if l := c.Issuer.Local; l != nil {
		warnIfNotDelegate(l.CertFile, log)
		return local.Issuer{CertFile: l.CertFile, KeyFile: l.KeyFile, KeyPasswordFile: l.KeyPasswordFile}, nil
	}
	if c.Issuer.UsesAgentCert() && c.Agent.CertFile == "" {
		return nil, c.Errorf("the issuer logs in with the agent's certificate; " +
			"set cert_file and key_file in the agent block, or choose another login")
	}
	if v := c.Issuer.Vault; v != nil {
		certFile, keyFile := c.VaultClientCert()
		return vault.Issuer{
			Address: v.Address, Namespace: v.Namespace, CAFile: v.CAFile,
			ClientCertFile: certFile, ClientKeyFile: keyFile,
			Mount: v.Mount, Role: v.Role, Auth: vaultAuth(c), Log: log,
		}, nil
	}
	if s := c.Issuer.StepCA; s != nil {
		return stepca.Issuer{
			URL: s.URL, CAFile: cmp.Or(s.CAFile, c.Agent.CAFile), Provisioner: s.Provisioner,
			PasswordFile: s.PasswordFile, CertFile: c.Agent.CertFile, KeyFile: c.Agent.KeyFile,
		}, nil
	}
	return nil, c.Errorf(`there is no issuer block; add one, or run "healthcert bootstrap"`)
}

// UnwrapDir is the directory under state_dir that keeps an unwrapped Vault secret ID. Its
// name starts with a dot so that no identity can have the same name.
const UnwrapDir = ".vault"

func vaultAuth(c *config.Config) vault.Auth {
	switch a := c.Issuer.Vault.Auth; a.Method {
	case config.AuthAppRole:
		auth := vault.AppRole{Mount: a.Mount, RoleIDFile: a.RoleIDFile, SecretIDFile: a.SecretIDFile}
		if a.SecretIDWrapped {
			auth.UnwrapDir = filepath.Join(c.StateDir, UnwrapDir)
		}
		return auth
	case config.AuthCert:
		certFile, keyFile := c.VaultClientCert()
		return vault.Cert{Mount: a.Mount, Role: a.Role, CertFile: certFile, KeyFile: keyFile}
	case config.AuthAWS:
		return vault.AWS{Mount: a.Mount, Role: a.Role, Region: a.Region, ServerID: a.ServerID}
	case config.AuthKubernetes:
		return vault.Kubernetes{Mount: a.Mount, Role: a.Role, TokenFile: a.TokenFile}
	case config.AuthJWT:
		return vault.JWT{Mount: a.Mount, Role: a.Role, TokenFile: a.TokenFile}
	default:
		return vault.Token{File: a.TokenFile}
	}
}

// warnIfNotDelegate logs a warning if the local issuer's CA can sign more than identities.
// It ignores a file that it cannot read, because signing reports that.
func warnIfNotDelegate(certFile string, log *slog.Logger) {
	certs, err := pemfile.Certificates(certFile)
	if err != nil {
		return
	}
	for _, cert := range certs {
		if delegate.Is(cert) {
			return
		}
	}
	log.Warn(`the local issuer is not a delegate, so this node holds a key that can sign any certificate of the cluster; `+
		`make one with "healthcert delegate"`, "cert_file", certFile)
}
