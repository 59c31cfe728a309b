// Package vault signs with the PKI secrets engine of HashiCorp Vault. The private
// key never leaves this machine. "healthcert config vault-role" and "vault-policy"
// print the role and the ACL policy that make Vault enforce the profile too.
package vault

import (
	"cmp"
	"context"
	"crypto/x509"
	"fmt"
	"log/slog"
	"math/big"
	"os"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/internal/render/caconfig"
	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
	"github.com/healthcert/healthcert/policy"
)

// An Issuer signs with one PKI mount of a Vault. Each call reads its files, logs
// in, makes its request and revokes the login's token. So credentials can be
// replaced at any time, and no token is held that could expire or be stolen.
type Issuer struct {
	// Address, Namespace and CAFile default to VAULT_ADDR, VAULT_NAMESPACE and
	// VAULT_CACERT. With no CA file, the system's roots verify Vault's certificate.
	Address, Namespace, CAFile string
	// ClientCertFile and ClientKeyFile are for a Vault that requires a certificate of every client. If both are
	// empty, they default to VAULT_CLIENT_CERT and VAULT_CLIENT_KEY.
	ClientCertFile, ClientKeyFile string
	// Mount is the path of the PKI engine, by default "pki".
	Mount string
	// Role defaults to "healthcert-" and the identity's role.
	Role string
	// Auth defaults to Token{}: the token in VAULT_TOKEN, if there is one.
	Auth Auth
	// Log receives warnings about failures that do not stop a call. It defaults to no logging.
	Log *slog.Logger
}

func (i Issuer) withDefaults() Issuer {
	i.Address = strings.TrimRight(cmp.Or(i.Address, os.Getenv(api.EnvVaultAddress)), "/")
	i.Namespace = cmp.Or(i.Namespace, os.Getenv(api.EnvVaultNamespace))
	i.CAFile = cmp.Or(i.CAFile, os.Getenv(api.EnvVaultCACert))
	if i.ClientCertFile == "" && i.ClientKeyFile == "" {
		i.ClientCertFile = os.Getenv(api.EnvVaultClientCert)
		i.ClientKeyFile = os.Getenv(api.EnvVaultClientKey)
	}
	i.Mount = cmp.Or(strings.Trim(i.Mount, "/"), "pki")
	if i.Auth == nil {
		i.Auth = Token{}
	}
	if i.Log == nil {
		i.Log = slog.New(slog.DiscardHandler)
	}
	return i
}

// Sign implements issuer.Issuer.
func (i Issuer) Sign(ctx context.Context, csr *x509.CertificateRequest, p policy.Profile) ([]*x509.Certificate, error) {
	i = i.withDefaults()
	role := caconfig.VaultRoleName(i.Role, p.Name.Role())
	reply, err := i.call(ctx, request{
		path: i.Mount + "/sign/" + role,
		body: fields{
			"csr":         cahttp.RequestPEM(csr),
			"common_name": policy.CommonName,
			"uri_sans":    p.Name.String(),
			"ttl":         caconfig.Seconds(p.TTL),
		},
		ifDenied: deniedFix + " with --role " + string(p.Name.Role()),
		ifRefused: fmt.Sprintf(`the role must be as "healthcert config vault-role" prints it, `+
			`Vault must know this login as the node %q, and the mount's CA must cover that node for the whole ttl`,
			p.Name.Node()),
	})
	if err != nil {
		return nil, err
	}
	chain, err := cahttp.Chain(reply.Data.Certificate, append(reply.Data.CAChain, reply.Data.IssuingCA))
	if err != nil {
		return nil, i.withAddress(err)
	}
	return chain, nil
}

const deniedFix = `the token must be valid and have the policy that "healthcert config vault-policy" prints`

// Revoke implements issuer.Revoker. If the login works and its policy has no revoke, as by
// default, the error is an *issuer.RevokeDeniedError.
func (i Issuer) Revoke(ctx context.Context, serial *big.Int) error {
	i = i.withDefaults()
	number := strings.ReplaceAll(fmt.Sprintf("% x", serial.Bytes()), " ", ":")
	command := fmt.Sprintf("vault write %s/revoke serial_number=%s", i.Mount, number)
	_, err := i.call(ctx, request{
		path:      i.Mount + "/revoke",
		body:      fields{"serial_number": number},
		ifDenied:  fmt.Sprintf("by default a node's policy has no revoke, so have an administrator run %q", command),
		ifRefused: "a mount revokes only the certificates that it signed and stored",
	})
	if isDeniedAfterLogin(err) {
		return &issuer.RevokeDeniedError{Err: err}
	}
	return err
}

// Describe implements issuer.Describer.
func (i Issuer) Describe(p policy.Profile) issuer.Description {
	i = i.withDefaults()
	role := caconfig.VaultRoleName(i.Role, p.Name.Role())
	return issuer.Description{
		Name: "Vault role " + role,
		Fix: fmt.Sprintf(`The mount must hold the agent CA or a delegate from "healthcert delegate --csr", `+
			`and the role must come from "healthcert config vault-role | vault write %s/roles/%s -", `+
			`with --issuer if the mount has several`,
			i.Mount, role),
		ID: i.id(role),
	}
}

func (i Issuer) withAddress(err error) error {
	return fmt.Errorf("Vault at %s: %w", i.Address, err)
}
