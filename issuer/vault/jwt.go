package vault

import (
	"cmp"
	"context"
	"fmt"

	"github.com/hashicorp/vault/api"
)

// JWT logs in with a JSON Web Token, such as a Nomad task's workload identity or a CI job's ID token.
type JWT struct {
	// Mount defaults to "jwt".
	Mount string
	// Role defaults, in Vault, to the mount's default_role.
	Role string
	// TokenFile is read at each login, so whatever issues the token may replace it.
	TokenFile string
}

// Login implements Auth.
func (a JWT) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	fix := fmt.Sprintf("check that the token in %s has not expired, that the role is bound to its audience and claims",
		a.TokenFile)
	return a.login(ctx, client, fix)
}

// login sends the token. fix tells the operator what to check if Vault refuses.
func (a JWT) login(ctx context.Context, client *api.Client, fix string) (*api.Secret, error) {
	s := sessionOf(ctx, client)
	jwt, err := s.secret(a.TokenFile)
	if err != nil {
		return nil, err
	}
	return s.loginAt(ctx, cmp.Or(a.Mount, "jwt"), fields{"role": a.Role, "jwt": jwt}, fix)
}

// Kubernetes logs in with a pod's service account token.
type Kubernetes struct {
	// Mount defaults to "kubernetes".
	Mount string
	Role  string
	// TokenFile defaults to where Kubernetes mounts the token.
	TokenFile string
}

// Login implements Auth.
func (a Kubernetes) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	jwt := JWT{
		Mount:     cmp.Or(a.Mount, "kubernetes"),
		Role:      a.Role,
		TokenFile: cmp.Or(a.TokenFile, "/var/run/secrets/kubernetes.io/serviceaccount/token"),
	}
	fix := fmt.Sprintf("check that the role %q is bound to this service account, namespace and audience", a.Role)
	return jwt.login(ctx, client, fix)
}
