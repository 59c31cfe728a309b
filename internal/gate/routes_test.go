package gate

import (
	"slices"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestEachRoleGetsOnlyItsOwnOfNomadsRoutes(t *testing.T) {
	f := started(t)
	for _, c := range []struct {
		identity rig.Cert
		route    string
	}{
		{f.identity, healthPath},
		{f.ca.Identity(t, rig.Name(t, "prometheus", policy.Metrics)), "/v1/metrics"},
		{f.ca.Identity(t, rig.Name(t, "vault-1", policy.JWKS)), "/.well-known/openid-configuration"},
	} {
		routes := rig.NomadRoutes(t)
		rig.Equal(t, slices.Contains(routes, c.route), true)
		for _, route := range routes {
			want := "403 refused"
			if route == c.route {
				want = "200 agent"
			}
			if got := f.ask(c.identity, "GET "+route); got != want {
				t.Errorf("the identity for %s got %q at %s, want %q", c.route, got, route, want)
			}
		}
	}
}
