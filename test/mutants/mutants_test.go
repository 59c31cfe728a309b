// Package mutants_test removes each rule on which security depends in
// turn, and demands that a test fails. The working tree is not touched.
// Without -mutate it only checks that each mutant still applies, so that no refactoring drops one unseen.
package mutants_test

import (
	"flag"
	"fmt"
	"go/parser"
	"go/token"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

var mutate = flag.Bool("mutate", false, "run the tests under each mutant")

// A mutant replaces one piece of a file. With no replacement, the piece is a
// condition, and is made false.
type mutant struct{ piece, replacement string }

// A group is the mutants of one file, and the tests that must notice each.
type group struct {
	file, pkg, tests string
	mutants          []mutant
}

func off(conditions ...string) (mutants []mutant) {
	for _, condition := range conditions {
		mutants = append(mutants, mutant{piece: condition})
	}
	return mutants
}

func groups() []group {
	const gate = "./internal/gate"
	return []group{
		{"policy/verify.go", "./policy", ".", append(off(
			"roots == nil", "len(chain) == 0", "len(chain) > maxChain",
			"leaf.IsCA", "!hasUsages(leaf)", "len(leaf.ExtKeyUsage) > 0", "len(leaf.UnknownExtKeyUsage) > 1", "!hasOID(leaf)",
			"len(names) != 1", "len(leaf.URIs) != 1",
			"now.After(cert.NotAfter)", "now.Before(cert.NotBefore)",
			"!isRoot && hasUsages(ca)", "len(ca.PermittedURIDomains) > 0"),
			mutant{"ParseName(string(names[0].Bytes))", "ParseName(leaf.URIs[0].String())"},
			mutant{" && bytes.Equal(ca.RawIssuer, ca.RawSubject)", " && bytes.Equal(nil, nil)"},
			mutant{"n.Host() == constraint", "strings.HasSuffix(n.Host(), constraint)"},
			mutant{"paths, err := buildPaths(chain, roots, now)", "paths, err := [][]*x509.Certificate{chain}, error(nil)"},
		)},
		{"policy/name.go", "./policy", ".", append(off("!isLabel(label)", "!isLabel(region)", "size > maxHost"),
			mutant{" && n.String() == uri", " && true"})},
		{"policy/profile.go", "./policy", ".", off(
			"v.Name != p.Name", "!sameKey(leaf.PublicKey, key)", "leaf.Subject.CommonName != want.Subject.CommonName",
			"leaf.KeyUsage != want.KeyUsage", "leaf.NotAfter.After(want.NotAfter.Add(clockSkew))")},
		{"internal/gate/admit/admit.go", gate, "OnlyAWelcome", append(off("!r.names[v.Name]"),
			mutant{"h.Write(cert.Raw)", "h.Write(cert.RawSubject)"})},
		{"internal/gate/admit/admit.go", gate, "AnOpenConnection/(leaf_expired|delegate_revoked)", []mutant{
			{"known && v.ValidAt(now) == nil", "known"},
			{"list.Check(v.Chain)", "list.Check(v.Chain[:1])"},
		}},
		{"internal/gate/handler.go", gate, "OnlyAWelcome", []mutant{
			{"agent.TLSMinVersion,\n\t\tCipherSuites: agent.TLSCipherSuites,", "tls.VersionTLS10,"},
			{"conn.PeerCertificates, time.Now())\n\t\t\treturn err", "conn.PeerCertificates, time.Now())\n_ = err\nreturn nil"},
		}},
		{"internal/gate/handler.go", gate, "OnlyTheRoles|AnOpenConnection/leaf_revoked|ABodyIsNever", append(off(
			"!slices.Contains(role.Paths(), path)", "method != http.MethodGet", "hasQuery && !slices.Contains", "r.ContentLength != 0"),
			mutant{"_, err := g.state.Load().rule.Admit(conn.", "if conn.DidResume { return nil }\n_, err := g.state.Load().rule.Admit(conn."},
			mutant{"g.state.Load().rule.Admit(r.TLS.PeerCertificates, time.Now())", "policy.ParseName(r.TLS.PeerCertificates[0].URIs[0].String())"},
			mutant{"w.Header().Set(\"Connection\", \"close\")\n\t\ttext(", "text("},
			mutant{"r.RequestURI", `map[bool]string{true: r.URL.Path, false: r.URL.RequestURI()}[r.URL.RawQuery == ""]`},
		)},
		{"internal/daemon/server.go", gate, "SilentConnection", []mutant{{"= ReadTimeout, WriteTimeout, IdleTimeout", "= 0, 0, 0"}}},
		{"internal/daemon/server.go", gate, "OnlyTheRoles|HeadersAreBounded|IdleStrangers|Stalest", append(off("len(*group) >= s.maxConns"),
			mutant{"MaxHeader - httpHeaderSlack", "1 << 30"},
			mutant{"s.DisableGeneralOptionsHandler = true", "s.DisableGeneralOptionsHandler = false"},
			mutant{"s.join(&s.active, conn)", "s.join(&s.silent, conn)"},
		)},
		{"internal/gate/upstream.go", gate, "ConcurrentRequests|PreviousCredential|HangsUpTwice", append(off("err != nil && accepted != e.tls"),
			mutant{"u.calls.DoChan(", "new(singleflight.Group).DoChan("},
			mutant{"u.accepted = c.tls", "_ = c.tls"},
			mutant{"for range maxTries {", "for range 1 {"},
		)},
		{"internal/gate/upstream.go", gate, "KeptAliveConnection", []mutant{{"time.Since(open.connected) < maxConnAge", "true"}}},
		{"internal/gate/upstream.go", gate, "DoesNotHoldUp|FixedNumber", []mutant{
			{"isStuck(l) {", "isStuck(l) && false {"},
			{"l.number < maxLanes-1", "true"},
		}},
		{"internal/gate/parts.go", gate, "StartNames", off("invalid != nil")},
		{"internal/gate/protocol/protocol.go", gate, "EachFailure", []mutant{
			{"VerifyAgent(state.PeerCertificates, roots, names)", "CheckAgentName(state.PeerCertificates[0], names)"},
			{"return CheckAgentName(chain[0], names)", "return nil"},
		}},
		{"internal/network/httpclient/httpclient.go", "./internal/probe/jwks", "ABadAnswer", off("int64(len(reply.Body)) > maxBody")},
		{"internal/network/httpclient/httpclient.go", "./internal/network/httpclient", ".", []mutant{{"\t<-c.asked\n", "\n"}}},
	}
}

func TestEveryRuleOfTheGateIsHeldByATest(t *testing.T) { assertCaught(t, groups()...) }

// assertCaught demands that each group's tests pass as they are, and fail under each of its mutants.
// The tests must run the changed code in their own process, since the programs that rig builds are not changed.
func assertCaught(t *testing.T, groups ...group) {
	t.Parallel()
	for _, g := range groups {
		t.Run(g.file+"/unchanged", func(t *testing.T) {
			t.Parallel()
			g.assertTestsExist(t)
			if *mutate {
				rig.Lacks(t, g.run().Must(t), "no tests to run")
			}
		})
		for _, m := range g.mutants {
			t.Run(g.file+"/"+m.piece, func(t *testing.T) {
				t.Parallel()
				path := filepath.Join(rig.Root(), g.file)
				source := m.apply(t, rig.Read(t, path))
				if *mutate {
					changed := rig.Write(t, filepath.Join(t.TempDir(), "mutant.go"), source)
					overlay := rig.Write(t, changed+".json", fmt.Sprintf(`{"Replace": {%q: %q}}`, path, changed))
					rig.Lacks(t, g.run("-overlay", overlay).Exits(t, 1, "--- FAIL").Output(), "build failed")
				}
			})
		}
	}
}

func (g group) run(flags ...string) rig.Cmd {
	test := []string{"go", "test", g.pkg, "-vet=off", "-count=1", "-run", g.tests}
	return rig.Command(append(test, flags...)...).In(rig.Root())
}

func (g group) assertTestsExist(t *testing.T) {
	t.Helper()
	files, err := filepath.Glob(filepath.Join(rig.Root(), g.pkg, "*_test.go"))
	rig.Must(t, err)
	var names []string
	for _, file := range files {
		for _, match := range regexp.MustCompile(`(?m)^func ((Test|Fuzz)\w+)`).FindAllStringSubmatch(rig.Read(t, file), -1) {
			names = append(names, match[1])
		}
	}
	topLevel, _, _ := strings.Cut(g.tests, "/")
	if !slices.ContainsFunc(names, regexp.MustCompile(topLevel).MatchString) {
		t.Errorf("%s has no test that matches %s", g.pkg, topLevel)
	}
}

// apply returns the changed source. The piece must stand in it exactly once, and the result must still be Go.
func (m mutant) apply(t *testing.T, source string) string {
	t.Helper()
	if count := strings.Count(source, m.piece); count != 1 {
		t.Fatalf("the piece stands in the file %d times, want once", count)
	}
	replacement := m.replacement
	if replacement == "" {
		replacement = "false && " + m.piece
	}
	changed := strings.Replace(source, m.piece, replacement, 1)
	_, err := parser.ParseFile(token.NewFileSet(), "mutant.go", changed, 0)
	rig.Must(t, err)
	return changed
}
