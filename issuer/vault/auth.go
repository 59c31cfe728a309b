package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/hashicorp/vault/api"
)

// checkToken refuses text that is not a bare token, such as the JSON in a wrapped Vault Agent sink.
func checkToken(token, source string) error {
	isNeverInToken := func(r rune) bool { return r <= ' ' || r > '~' || r == '{' }
	if strings.ContainsFunc(token, isNeverInToken) {
		return fmt.Errorf("%s holds more than a Vault token; put the token alone in it", source)
	}
	return nil
}

// Token uses a token that something else keeps valid, such as a Vault Agent. It
// is never renewed or revoked here.
type Token struct {
	// File holds the token. Without it, VAULT_TOKEN does. If that is empty too, requests
	// carry no token, for a Vault Agent or Proxy that adds its own.
	File string
}

// Login implements Auth. It sends no request.
func (a Token) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	source := api.EnvVaultToken
	token := strings.TrimSpace(os.Getenv(source))
	if a.File != "" {
		var err error
		source = a.File
		token, err = sessionOf(ctx, client).secret(a.File)
		if err != nil {
			return nil, err
		}
	}
	if err := checkToken(token, source); err != nil {
		return nil, err
	}
	return &api.Secret{Auth: &api.SecretAuth{ClientToken: token}}, nil
}

// Cert logs in with a TLS client certificate, normally the Nomad agent's own. A connection has
// only one, so this certificate takes the place of the Issuer's ClientCertFile.
type Cert struct {
	// Mount defaults to "cert".
	Mount string
	// Role is the certificate role. Without it, Vault takes any that matches.
	Role              string
	CertFile, KeyFile string
}

// Login implements Auth. A client that does not come from an Issuer must present the certificate itself.
func (a Cert) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	s := sessionOf(ctx, client)
	if !strings.HasPrefix(s.Address, "https:") {
		return nil, errors.New("a cert login needs an https:// address")
	}
	if err := s.clientCert.load(a.CertFile, a.KeyFile); err != nil {
		return nil, err
	}
	if s.transport != nil {
		// An earlier login may have opened connections with another certificate.
		s.transport.CloseIdleConnections()
	}
	fix := "check that a certificate role accepts " + a.CertFile
	return s.loginAt(ctx, cmp.Or(a.Mount, "cert"), fields{"name": a.Role}, fix)
}
