package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
)

// An Auth is a way to log in: Token, AppRole, Cert, AWS or Kubernetes.
type Auth interface {
	login(ctx context.Context, s *session) (loginResult, error)
	// idParts returns the fixed name and the settings that stand for this login in the issuer's ID.
	idParts() (method string, settings []string)
}

type loginResult struct {
	token string
	// mustRevoke is true if the token was made for this call, and so is revoked after it.
	mustRevoke bool
}

// loginAt logs in at an auth mount. fix tells the operator what to check if Vault refuses.
func (s *session) loginAt(ctx context.Context, mount string, body fields, fix string) (loginResult, error) {
	fix += ", and the auth block's mount"
	path := "auth/" + mount + "/login"
	answer, err := s.send(ctx, request{path: path, body: body, ifDenied: fix, ifRefused: fix})
	if err != nil {
		return loginResult{}, err
	}
	token := answer.Auth.ClientToken
	if token == "" {
		return loginResult{}, fmt.Errorf("%s: the reply holds no token; check that the address is Vault's, and that this login needs no MFA", path)
	}
	return loginResult{token: token, mustRevoke: !isBatchToken(token)}, nil
}

// isBatchToken reports whether token is a batch token. Vault does not store those, so they cannot be revoked.
func isBatchToken(token string) bool {
	return strings.HasPrefix(token, "hvb.") || strings.HasPrefix(token, "b.")
}

// checkToken refuses text that is not a bare token, such as the JSON in a wrapped Vault Agent sink.
func checkToken(token, source string) error {
	if strings.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '{' }) {
		return fmt.Errorf("%s holds more than a Vault token; put the token alone in it", source)
	}
	return nil
}

// Token uses a token that something else keeps valid, such as a Vault Agent. It
// is never renewed or revoked here.
type Token struct {
	// File holds the token. Without it, VAULT_TOKEN does.
	File string
}

func (a Token) login(_ context.Context, s *session) (loginResult, error) {
	if a.File != "" {
		token, err := s.secret(a.File)
		return loginResult{token: token}, cmp.Or(err, checkToken(token, a.File))
	}
	token := strings.TrimSpace(os.Getenv(api.EnvVaultToken))
	if token == "" {
		return loginResult{}, errors.New(`there is no token; add an auth block to issuer "vault", or set VAULT_TOKEN`)
	}
	return loginResult{token: token}, checkToken(token, api.EnvVaultToken)
}

// Cert logs in with a TLS client certificate, normally the Nomad agent's own.
type Cert struct {
	// Mount defaults to "cert".
	Mount string
	// Role is the certificate role. Without it, Vault takes any that matches.
	Role              string
	CertFile, KeyFile string
}

func (a Cert) login(ctx context.Context, s *session) (loginResult, error) {
	if !strings.HasPrefix(s.Address, "https:") {
		return loginResult{}, errors.New("a cert login needs an https:// address")
	}
	pair, err := pemfile.ReadPair(a.CertFile, a.KeyFile)
	if err != nil {
		return loginResult{}, err
	}
	if tls := s.transport.TLSClientConfig; tls.GetClientCertificate == nil { // on a second login it is set already, and connections may be reading it
		tls.GetClientCertificate = pair.Present()
	}
	return s.loginAt(ctx, cmp.Or(a.Mount, "cert"), fields{"name": a.Role}, "check that a certificate role accepts "+a.CertFile)
}

// Kubernetes logs in with a pod's service account token.
type Kubernetes struct {
	// Mount defaults to "kubernetes".
	Mount string
	Role  string
	// TokenFile defaults to where Kubernetes mounts the token.
	TokenFile string
}

func (a Kubernetes) login(ctx context.Context, s *session) (loginResult, error) {
	jwt, err := s.secret(cmp.Or(a.TokenFile, "/var/run/secrets/kubernetes.io/serviceaccount/token"))
	if err != nil {
		return loginResult{}, err
	}
	return s.loginAt(ctx, cmp.Or(a.Mount, "kubernetes"), fields{"role": a.Role, "jwt": jwt},
		fmt.Sprintf("check that the role %q is bound to this service account, namespace and audience", a.Role))
}
