package vault

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/issuer"
)

// An Auth is a way to log in: Token, AppRole, Cert, AWS, Kubernetes, JWT, or your own. It has the method
// of api.AuthMethod, so each login under github.com/hashicorp/vault/api/auth is one too.
//
// New settings of this package's logins make renewal due. A change to any other login does not.
type Auth interface {
	// Login is called for each Sign and Revoke, and again if a server fails, possibly from several goroutines
	// at once. The client has the Issuer's address, namespace and CA, and no token.
	//
	// The Issuer uses the secret's Auth.ClientToken for one request. If Auth.Accessor is set, as it is in
	// Vault's reply to a login, the Issuer then revokes the token. To keep a token, leave the accessor out.
	// A token that cannot be revoked is logged as a warning, and lasts for its token_ttl.
	Login(ctx context.Context, client *api.Client) (*api.Secret, error)
}

// sessionKey is the context key under which Login gets its session.
type sessionKey struct{}

// login calls the issuer's Auth, with the retries that any request gets.
func (s *session) login(ctx context.Context) (*api.SecretAuth, error) {
	var secret *api.Secret
	err := s.retry(ctx, func() (err error) {
		s.client.ClearToken()
		secret, err = s.Auth.Login(context.WithValue(ctx, sessionKey{}, s), s.client)
		return s.explainLogin(err)
	})
	if err != nil {
		return nil, err
	}
	if secret == nil || secret.Auth == nil {
		return nil, errors.New("the login returned no token; it must set Auth.ClientToken")
	}
	return secret.Auth, nil
}

// explainLogin rewrites the errors that a caller's own Auth gets from Vault's client, so that
// they are retried like ours and quote no proxy's error page. It returns any other error unchanged.
func (s *session) explainLogin(err error) error {
	const fix = "check the login's credentials, role and mount"
	if answer, ok := errors.AsType[*api.ResponseError](err); ok {
		if answer.StatusCode == http.StatusTooManyRequests {
			limited := errors.New("logging in: rate-limited; try again later, or raise the server's quota")
			return &issuer.RetryAfterError{Err: limited}
		}
		messages := answer.Errors
		if answer.RawError {
			messages = nil
		}
		advice := request{ifDenied: fix, ifRefused: fix}
		return fmt.Errorf("logging in: %w", s.explainStatus(advice, answer.StatusCode, messages))
	}
	if _, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("logging in: %w", s.noReply(err))
	}
	return err
}

// sessionOf returns the session that called a Login method. If something else called Login
// with its own client, as api.Auth.Login does, it returns a session that has only that client.
func sessionOf(ctx context.Context, client *api.Client) *session {
	if s, ok := ctx.Value(sessionKey{}).(*session); ok && s.client == client {
		return s
	}
	return &session{Issuer: Issuer{Address: client.Address(), Log: slog.New(slog.DiscardHandler)}, client: client}
}

// loginAt logs in at an auth mount. fix tells the operator what to check if Vault refuses.
func (s *session) loginAt(ctx context.Context, mount string, body fields, fix string) (*api.Secret, error) {
	fix += ", and the auth block's mount"
	path := "auth/" + mount + "/login"
	answer, err := s.send(ctx, request{path: path, body: body, ifDenied: fix, ifRefused: fix})
	if err != nil {
		return nil, err
	}
	if answer.Auth == nil || answer.Auth.ClientToken == "" {
		return nil, fmt.Errorf("%s: the reply holds no token; "+
			"check that the address is Vault's, and that this login needs no MFA", path)
	}
	return &api.Secret{Auth: answer.Auth}, nil
}
