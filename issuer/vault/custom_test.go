package vault_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/issuer"
	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/conformance"
	"github.com/healthcert/healthcert/test/rig"
)

// Every login of Vault's own client is an Auth.
var _ vault.Auth = api.AuthMethod(nil)

// userpass is a login that package vault does not have.
type userpass struct{ mount, password string }

func (u userpass) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	return client.Logical().WriteWithContext(ctx, "auth/"+u.mount+"/login/me", rig.Fields{"password": u.password})
}

type loginFunc func(context.Context, *api.Client) (*api.Secret, error)

func (f loginFunc) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	return f(ctx, client)
}

func (s server) userpass(t *testing.T, mount string) userpass {
	t.Helper()
	s.EnableAuth(t, "userpass", mount)
	s.Write(t, "auth/"+mount+"/users/me", rig.Fields{"password": "sesame", "token_policies": "pki"})
	s.Bind(t, mount, "me", conformance.Node)
	return userpass{mount, "sesame"}
}

func (s server) customLogin(t *testing.T) {
	own := s.userpass(t, "userpass")
	conformance.Run(t, conformance.Subject{Issuer: s.issuer(own), CA: s.ca, Revoked: s.Revoked("pki")})
	s.leavesNoToken(t, "userpass")
	rig.Fails(t, s.try(t, s.issuer(userpass{own.mount, "wrong"}), conformance.Node), "logging in", "invalid username or password")

	appRole, role := s.appRole(t, "kept", conformance.Node, "pki")
	kept := &api.Secret{Auth: &api.SecretAuth{ClientToken: s.Login(t, role)}}
	rig.Must(t, s.try(t, s.issuer(loginFunc(func(context.Context, *api.Client) (*api.Secret, error) { return kept, nil })), conformance.Node))
	rig.Equal(t, s.countTokens(t, "kept"), 1)

	errOwn := errors.New("the hardware key is locked")
	rig.Equal(t, errors.Is(s.try(t, s.issuer(loginFunc(func(context.Context, *api.Client) (*api.Secret, error) { return nil, errOwn })), conformance.Node), errOwn), true)
	rig.Fails(t, s.try(t, s.issuer(loginFunc(func(context.Context, *api.Client) (*api.Secret, error) { return &api.Secret{}, nil })), conformance.Node), "returned no token")

	// Our logins work with any client too.
	config := &api.Config{Address: s.URL, HttpClient: &http.Client{Transport: &http.Transport{TLSClientConfig: s.API().TLS}}}
	client, err := api.NewClient(config)
	rig.Must(t, err)
	_, err = client.Auth().Login(t.Context(), appRole)
	rig.Must(t, err)
	rig.Equal(t, s.countTokens(t, "kept"), 2)
}

func TestACustomLoginGetsOurErrors(t *testing.T) {
	t.Parallel()
	sign := func(status int) error {
		p := conformance.Profile(t, policy.Health)
		csr, _ := conformance.Request(t, p)
		echo := serve(t, func(w http.ResponseWriter, r *http.Request) {
			body, _ := io.ReadAll(r.Body)
			http.Error(w, "<html>"+string(body), status)
		})
		_, err := vault.Issuer{Address: echo, Auth: userpass{"userpass", "sesame"}}.Sign(t.Context(), csr, p)
		return err
	}
	err := sign(http.StatusForbidden)
	rig.Fails(t, err, "logging in: denied")
	rig.Lacks(t, err.Error(), "sesame")
	_, asksToWait := errors.AsType[*issuer.RetryAfterError](sign(http.StatusTooManyRequests))
	rig.Equal(t, asksToWait, true)
}

func TestTheIDOfACustomLoginFollowsOnlyTheCA(t *testing.T) {
	t.Parallel()
	id := func(mount string, auth vault.Auth) string {
		return vault.Issuer{Address: "https://vault.test", Mount: mount, Auth: auth}.Describe(conformance.Profile(t, policy.Health)).ID
	}
	rig.Equal(t, id("pki", userpass{"a", "b"}), id("pki", loginFunc(nil)))
	rig.Equal(t, id("pki", userpass{}) == id("other", userpass{}), false)
	rig.Equal(t, id("pki", vault.JWT{Role: "a"}) == id("pki", vault.JWT{Role: "b"}), false)
}
