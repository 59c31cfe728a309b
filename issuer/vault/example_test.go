package vault_test

import (
	"context"
	"fmt"
	"os"

	"github.com/hashicorp/vault/api"

	"github.com/healthcert/healthcert/issuer/vault"
	"github.com/healthcert/healthcert/policy"
)

// passwordLogin logs in with Vault's userpass method.
type passwordLogin struct{ name, password string }

func (p passwordLogin) Login(ctx context.Context, client *api.Client) (*api.Secret, error) {
	return client.Logical().WriteWithContext(ctx, "auth/userpass/login/"+p.name, map[string]any{"password": p.password})
}

// An Issuer takes a login of your own.
func ExampleAuth() {
	ca := vault.Issuer{
		Address: "https://vault.example.com:8200",
		Role:    "healthcert-health",
		Auth:    passwordLogin{"web-1", os.Getenv("PASSWORD")},
	}
	fmt.Println(ca.Describe(policy.Profile{}).Name)
}
