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
}

// The folders of internal/, each of which may import only those after it.
var layers = []string{"demo", "check", "node", "render", "fleet", "renewer", "trust", "heartbeat", "probe", "gate", "config", "nomad", "consul", "pki", "daemon", "file", "network"}

func TestInternalImportsRunDownTheLayers(t *testing.T) {
	folder := func(pkg string) string {
		top, _, _ := strings.Cut(strings.TrimPrefix(pkg, module+"internal/"), "/")
		return top
	}
	documented := map[string]bool{}
	list := rig.Command("go", "list", "-f", `{{.ImportPath}} {{ne .Doc ""}} {{join .Imports " "}}`, "./internal/...").In(rig.Root()).Must(t)
	for line := range strings.Lines(list) {
		fields := strings.Fields(line)
		pkg, layer := fields[0], slices.Index(layers, folder(fields[0]))
		if documented[pkg] = fields[1] == "true"; layer < 0 {
			t.Errorf("%s is in none of the folders %s", pkg, layers)
		}
		for _, imported := range matching(fields[2:], module+"internal/") {
			if slices.Index(layers, folder(imported)) < layer {
				t.Errorf("%s imports %s, which is above it", pkg, imported)
			}
		}
	}
	for _, name := range layers {
		if !documented[module+"internal/"+name] {
			t.Errorf("internal/%s has no package comment", name)
		}
	}
}

func TestOnlyHealthcertLinksACAClient(t *testing.T) {
	caClients := []string{module + "issuer", module + "renew", "github.com/hashicorp/vault", "github.com/smallstep", "go.step.sm", "github.com/aws"}
	// These read PKCS #7, PKCS #12 and encrypted keys.
	containers := []string{"software.sslmate.com/src/go-pkcs12", "github.com/smallstep/pkcs7", "github.com/youmark/pkcs8", "golang.org/x/crypto/scrypt", module + "internal/pki/pemfile/keyfile"}
	rig.Equal(t, len(matching(imports(t, "cmd/healthcert"), containers...)) >= len(containers), true)
	never := []string{module + "test/rig", "github.com/hashicorp/nomad"}
	if len(matching(imports(t, "cmd/healthcert"), caClients...)) == 0 {
		t.Error("the list of CA clients matches nothing")
	}
	for pkg, forbidden := range map[string][]string{
		"cmd/healthcert":  never,
		"cmd/healthgate":  slices.Concat(never, caClients, containers, []string{"google.golang.org", "github.com/hashicorp/consul"}),
		"cmd/healthprobe": slices.Concat(never, caClients, containers, []string{"google.golang.org", "github.com/hashicorp/hcl"}),
	} {
		if found := matching(imports(t, pkg), forbidden...); len(found) > 0 {
			t.Errorf("%s links %s", pkg, found)
		}
	}
}
