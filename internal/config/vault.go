package config

import (
	"fmt"
	"strings"

	"github.com/healthcert/healthcert/internal/config/hclfile"
)

// DefaultVaultMount is where Vault mounts its PKI engine unless told otherwise.
const DefaultVaultMount = "pki"

// VaultIssuer is issuer "vault". What is empty takes the default of package vault.
type VaultIssuer struct {
	Address   string
	Namespace string
	CAFile    string
	Mount     string
	Role      string
	Auth      VaultAuth

	ClientCertFile string
	ClientKeyFile  string
}

// An AuthMethod is the label of an auth block.
type AuthMethod string

// The ways to log in to Vault.
const (
	AuthToken      AuthMethod = "token"
	AuthAppRole    AuthMethod = "approle"
	AuthCert       AuthMethod = "cert"
	AuthAWS        AuthMethod = "aws"
	AuthKubernetes AuthMethod = "kubernetes"
	AuthJWT        AuthMethod = "jwt"
)

// VaultAuth is the auth block. Only the fields of its method are set.
type VaultAuth struct {
	Method AuthMethod
	Mount  string
	Role   string

	TokenFile string

	RoleIDFile      string
	SecretIDFile    string
	SecretIDWrapped bool

	Region   string
	ServerID string
}

func readVault(b *hclfile.Block) *VaultIssuer {
	v := &VaultIssuer{
		Address:   checkURL(b, "address", b.Text("address", ""), "https", "http", "unix"),
		Namespace: b.Text("namespace", ""),
		CAFile:    b.Path("ca_file", ""),
		Mount:     vaultPath(b, "mount", DefaultVaultMount),
		Role:      vaultPath(b, "role", ""),
		Auth:      VaultAuth{Method: AuthToken},

		ClientCertFile: b.Path("client_cert_file", ""),
		ClientKeyFile:  b.Path("client_key_file", ""),
	}
	if (v.ClientCertFile == "") != (v.ClientKeyFile == "") {
		b.Fail("", "client_cert_file and client_key_file go together; set both")
	}
	if auth := b.Block("auth", "method"); auth != nil {
		v.Auth = readVaultAuth(auth)
	}
	return v
}

func readVaultAuth(b *hclfile.Block) VaultAuth {
	a := VaultAuth{Method: AuthMethod(b.Label())}
	if a.Method != AuthToken {
		a.Mount = vaultPath(b, "mount", "")
	}
	switch a.Method {
	case AuthToken:
		a.TokenFile = b.Path("token_file", "")
	case AuthAppRole:
		a.RoleIDFile = b.RequiredPath("role_id_file")
		a.SecretIDFile = b.Path("secret_id_file", "")
		a.SecretIDWrapped = b.Flag("secret_id_wrapped")
		if a.SecretIDWrapped && a.SecretIDFile == "" {
			b.Fail("secret_id_wrapped", "secret_id_wrapped needs secret_id_file")
		}
	case AuthCert:
		a.Role = b.Text("role", "")
	case AuthAWS:
		a.Role = b.Text("role", "")
		a.Region = b.Text("region", "")
		a.ServerID = b.Text("server_id", "")
	case AuthKubernetes:
		a.Role = b.RequiredText("role")
		a.TokenFile = b.Path("token_file", "")
	case AuthJWT:
		a.Role = b.Text("role", "")
		a.TokenFile = b.RequiredPath("token_file")
	default:
		b.Reject("unknown auth method %q: use %q, %q, %q, %q, %q or %q",
			b.Label(), AuthToken, AuthAppRole, AuthCert, AuthAWS, AuthKubernetes, AuthJWT)
	}
	return a
}

func vaultPath(b *hclfile.Block, key, fallback string) string {
	s := b.Text(key, "")
	if s == "" {
		return fallback
	}
	path, err := ParseVaultPath(s)
	if err != nil {
		b.Fail(key, "%s: %v", key, err)
	}
	return path
}

// ParseVaultPath reads the name of a mount or a role, with or without the
// slashes around it. It goes into URLs and ACL policies, where other characters
// have meanings of their own.
func ParseVaultPath(s string) (string, error) {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.@"
	path := strings.Trim(s, "/")
	for part := range strings.SplitSeq(path, "/") {
		isEmptyOrDots := strings.Trim(part, ".") == ""
		hasOtherCharacter := strings.Trim(part, plain) != ""
		if isEmptyOrDots || hasOtherCharacter {
			return "", fmt.Errorf(`%q is not a path in Vault: use letters, digits, "-", "_", "." and "@", `+
				`with single slashes between the parts`, s)
		}
	}
	return path, nil
}
