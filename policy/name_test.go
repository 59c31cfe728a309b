package policy_test

import (
	"net/url"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func TestTheOIDAndTheURIFormatAreFixed(t *testing.T) {
	rig.Equal(t, policy.OID().String(), "1.2.840.113556.1.8000.2554.60331.4034.19556.20337.35847.1132748.4666469.1")
	name, err := policy.NewName("Web_1.Rack-2", "EU", policy.Metrics)
	rig.Must(t, err)
	rig.Equal(t, name.String(), "healthcert://web_1.rack-2.eu.nomad/metrics")
}

func TestNewNameRefuses(t *testing.T) {
	for _, node := range []string{"", "a b", "a/b", "a..b", ".a", "a.", "*", "a:1", "u@h", "%41", "é", "\u212a", "a\n"} {
		_, err := policy.NewName(node, "global", policy.Health)
		rig.Fails(t, err, "node name")
	}
	for _, region := range []string{"", "eu.west", "a b"} {
		_, err := policy.NewName("a", region, policy.Health)
		rig.Fails(t, err, "region")
	}
	_, err := policy.NewName("a", "global", "admin")
	rig.Fails(t, err, `unknown role "admin"`)

	longest := strings.Repeat("a", 253-len(".global.nomad"))
	rig.Name(t, longest, policy.Health)
	_, err = policy.NewName(longest+"a", "global", policy.Health)
	rig.Fails(t, err, "the limit is 253")
}

func TestParseNameRefuses(t *testing.T) {
	_, err := policy.ParseName("healthcert://a.global.nomad/health")
	rig.Must(t, err)
	for _, uri := range []string{
		"", "a.global.nomad/health", "spiffe://a.global.nomad/health", "healthcert://a.global/health", "healthcert://global.nomad/health",
		"healthcert://A.global.nomad/health", "healthcert://a.global.nomad", "healthcert://a.global.nomad/health/",
	} {
		_, err := policy.ParseName(uri)
		rig.Fails(t, err, "is not of the form")
	}
}

func names() *rapid.Generator[policy.Name] {
	return rapid.Custom(func(t *rapid.T) policy.Name {
		const label = `[A-Za-z0-9_-]{1,8}`
		name, err := policy.NewName(
			rapid.StringMatching(label+`(\.`+label+`){0,3}`).Draw(t, "node"),
			rapid.StringMatching(label).Draw(t, "region"),
			rapid.SampledFrom([]policy.Role{policy.Health, policy.Metrics, policy.JWKS}).Draw(t, "role"))
		if err != nil {
			t.Fatal(err)
		}
		return name
	})
}

func TestEveryNameParsesBackFromItsURI(t *testing.T) {
	rig.Property(t, func(t *rapid.T) {
		name := names().Draw(t, "name")
		if parsed, err := policy.ParseName(name.URL().String()); err != nil || parsed != name {
			t.Fatalf("%s came back as %s, %v", name, parsed, err)
		}
	})
}

func TestNoOtherSpellingGivesTheSameName(t *testing.T) {
	rig.Property(t, func(t *rapid.T) {
		name := names().Draw(t, "name")
		uri := name.String()
		at := rapid.IntRange(0, len(uri)).Draw(t, "at")
		uri = uri[:at] + rapid.SampledFrom([]string{"/", ".", "?", "#", ":1", "u@", "%2e", "A", " ", "/..", "\x00"}).Draw(t, "insert") + uri[at:]
		if parsed, err := policy.ParseName(uri); err == nil && parsed == name {
			t.Fatalf("%q passes for %s", uri, name)
		}
	})
}

// FuzzParseName checks that net/url, which crypto/x509 uses for name constraints, reads each accepted name as ParseName does.
func FuzzParseName(f *testing.F) {
	f.Add("healthcert://a.b.global.nomad/health")
	f.Add("healthcert://u@a.global.nomad:1/metrics?x#y")
	f.Fuzz(func(t *testing.T, uri string) {
		name, err := policy.ParseName(uri)
		if err != nil {
			return
		}
		parsed, err := url.Parse(uri)
		rig.Must(t, err)
		rig.Equal(t, *parsed, *name.URL())
	})
}
