package vault

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/network"
	"github.com/healthcert/healthcert/issuer/internal/cahttp"
)

// logoutTimeout is how long revoking a token may go on after the caller's context has ended.
const logoutTimeout = 3 * time.Second

// A session holds the connection and the secrets of one call to Sign or Revoke.
type session struct {
	Issuer
	transport  *http.Transport
	servers    *network.Failover
	client     *api.Client
	secrets    cahttp.Secrets
	clientCert clientCert
}

func (i Issuer) open() (*session, error) {
	if i.Address == "" {
		return nil, errors.New(`Vault has no address; set address in issuer "vault", or VAULT_ADDR`)
	}
	if err := network.CheckServerURL(i.Address, "https", "http", "unix"); err != nil {
		return nil, fmt.Errorf("Vault's address is wrong: %w", err)
	}
	transport, err := cahttp.NewTransport(i.CAFile)
	if err != nil {
		return nil, i.withAddress(err)
	}
	s := &session{Issuer: i, transport: transport, servers: network.NewFailover(transport)}
	if err := s.loadClientCert(); err != nil {
		return nil, i.withAddress(err)
	}
	// NewClient needs the bare transport to point it at a unix socket.
	config := &api.Config{Address: i.Address, HttpClient: &http.Client{Transport: transport}}
	client, err := api.NewClient(config)
	if err != nil {
		return nil, i.withAddress(fmt.Errorf("a VAULT_ variable is wrong: %w", err))
	}
	config.HttpClient = &http.Client{
		Transport: cahttp.Bounded(transport),
		// Vault's client follows one redirect itself, and never from HTTPS to HTTP.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	client.SetNamespace(i.Namespace)
	// Never ask for a wrapped reply, even if VAULT_WRAP_TTL is set.
	client.SetWrappingLookupFunc(func(_, _ string) string { return "" })
	s.client = client
	return s, nil
}

// loadClientCert has the transport present the Issuer's client certificate, if there is one.
func (s *session) loadClientCert() error {
	s.transport.TLSClientConfig.GetClientCertificate = s.clientCert.present
	switch {
	case s.ClientCertFile == "" && s.ClientKeyFile == "":
		return nil
	case s.ClientCertFile == "" || s.ClientKeyFile == "":
		return errors.New("a client certificate and its key go together; " +
			"set both client_cert_file and client_key_file, or both VAULT_CLIENT_CERT and VAULT_CLIENT_KEY")
	}
	if err := s.clientCert.load(s.ClientCertFile, s.ClientKeyFile); err != nil {
		return fmt.Errorf("the client certificate: %w", err)
	}
	return nil
}

// call logs in and makes one request.
func (i Issuer) call(ctx context.Context, r request) (reply, error) {
	s, err := i.open()
	if err != nil {
		return reply{}, err
	}
	defer s.transport.CloseIdleConnections()
	answer, err := s.loginAndSend(ctx, r)
	if isDeniedAfterLogin(err) {
		// The token may have expired on the way, or a Vault Agent may just have replaced it.
		answer, err = s.loginAndSend(ctx, r)
	}
	if err != nil {
		return reply{}, i.withAddress(err)
	}
	return answer, nil
}

// A loginError is a failure to log in, as opposed to a failure of the request that follows.
type loginError struct{ error }

func (e loginError) Unwrap() error { return e.error }

// isDeniedAfterLogin reports whether the login gave a token, and Vault then denied the request.
func isDeniedAfterLogin(err error) bool {
	_, isLoginError := errors.AsType[loginError](err)
	return errors.Is(err, errDenied) && !isLoginError
}

func (s *session) loginAndSend(ctx context.Context, r request) (reply, error) {
	auth, err := s.login(ctx)
	if err != nil {
		return reply{}, loginError{err}
	}
	if auth.Accessor != "" {
		defer s.logout(ctx, auth.ClientToken)
	}
	r.token = auth.ClientToken
	if r.token == "" {
		r.ifDenied = `there is no token; add an auth block to issuer "vault", or set VAULT_TOKEN. ` +
			`If the address is a Vault Agent or Proxy with use_auto_auth_token, ` + r.ifDenied
	}
	return s.sendWithRetries(ctx, r)
}

// logout revokes a token. It runs even after ctx has ended, so that SIGTERM leaves no token behind.
func (s *session) logout(ctx context.Context, token string) {
	logoutCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	// Once ctx ends, the request has logoutTimeout left.
	stopWatching := context.AfterFunc(ctx, func() { time.AfterFunc(logoutTimeout, cancel) })
	defer stopWatching()
	revokeSelf := request{path: "auth/token/revoke-self", token: token, ifDenied: deniedFix, ifRefused: deniedFix}
	_, err := s.sendWithRetries(logoutCtx, revokeSelf)
	// A token that has expired, or has no uses left, is gone already.
	if err != nil && !strings.Contains(err.Error(), "invalid token") {
		s.Log.Warn("a Vault token could not be revoked, and lasts until it expires", "error", s.withAddress(err))
	}
}

// secret reads a credential, and keeps it out of this session's errors.
func (s *session) secret(file string) (string, error) {
	secret, err := readfile.Secret(file)
	s.secrets = append(s.secrets, secret)
	return secret, err
}
