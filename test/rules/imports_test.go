// Package rules_test holds the rules for the module as a whole: who may import
// whom, and that the docs are complete.
package rules_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const module = "github.com/healthcert/healthcert/"

// imports returns every package outside the standard library that a package links.
func imports(t *testing.T, pkg string) []string {
	t.Helper()
	list := rig.Command("go", "list", "-deps", "-f", "{{if and .DepOnly (not .Standard)}}{{.ImportPath}}{{end}}", "./"+pkg).In(rig.Root()).Must(t)
	return strings.Fields(list)
}

func matching(packages []string, prefixes ...string) []string {
	return slices.DeleteFunc(slices.Clone(packages), func(pkg string) bool {
		return !slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(pkg, prefix) })
	})
}

func TestImportsRunOneWay(t *testing.T) {
	rig.Equal(t, strings.Join(imports(t, "policy"), " "), "")
	rig.Equal(t, strings.Join(imports(t, "issuer"), " "), module+"policy")
	rig.Equal(t, strings.Join(matching(imports(t, "issuer/..."), module+"renew"), " "), "")
	rig.Equal(t, strings.Join(matching(imports(t, "renew"), module+"issuer", module+"internal/config"), " "), module+"issuer")
	rig.Equal(t, strings.Join(matching(imports(t, "internal/setup/verify"), module+"internal/setup/bootstrap"), " "), "")
}

func TestOnlyHealthcertLinksACAClient(t *testing.T) {
	caClients := []string{module + "issuer", module + "renew", "github.com/hashicorp/vault", "github.com/smallstep", "go.step.sm", "github.com/aws"}
	never := []string{module + "test/rig", "github.com/hashicorp/nomad"}
	if len(matching(imports(t, "cmd/healthcert"), caClients...)) == 0 {
		t.Error("the list of CA clients matches nothing")
	}
	for pkg, forbidden := range map[string][]string{
		"cmd/healthcert":  never,
		"cmd/healthgate":  slices.Concat(never, caClients, []string{"google.golang.org"}),
		"cmd/healthprobe": slices.Concat(never, caClients, []string{"google.golang.org", "github.com/hashicorp"}),
	} {
		if found := matching(imports(t, pkg), forbidden...); len(found) > 0 {
			t.Errorf("%s links %s", pkg, found)
		}
	}
}
