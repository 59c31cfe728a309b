package mutants_test

import "testing"

func TestEveryRuleOfTheSealIsHeldByATest(t *testing.T) {
	const delegates = "./internal/pki/delegate"
	assertCaught(t,
		group{"policy/seal.go", "./policy", "Seal|NoOtherCritical", append(off("!contains(roots, ca)"),
			mutant{"Critical: true", "Critical: false"},
			mutant{" && ext.Critical", " && true"},
			mutant{"bytes.Equal(ext.Value, seal.Value)", "bytes.Equal(nil, nil)"},
			mutant{"slices.Clone(ca.UnhandledCriticalExtensions)", "ca.UnhandledCriticalExtensions"},
			mutant{"Seal().Id.Equal", "func(asn1.ObjectIdentifier) bool { return true }"},
			mutant{"path[i] = presented[at]", "_ = i"},
		)},
		group{"internal/pki/delegate/delegate.go", delegates, "WhichDelegatesAreSealed", append(
			off("len(r.Serve) == 0"),
			mutant{"if len(r.Serve) == 0", "if true"},
		)},
		group{"internal/pki/delegate/host.go", delegates, "TestParseHost|CoversNoAgent", append(off(
			"addr.IsLoopback()", "addr.IsUnspecified()", "agentName.MatchString(name)",
			"slices.ContainsFunc(regions, startsWithRegion)"),
			mutant{`ca.ExcludedDNSDomains, "."+h.Name)`, "ca.ExcludedDNSDomains, []string{}...)"},
		)},
		group{"cmd/healthcert/delegate.go", "./cmd/healthcert", "AKeyForEveryNode",
			off(`!forOneNode && !c.Bool("all-nodes")`)},
		group{"internal/node/observe_issuer.go", "./internal/node", "OnlyWithAReason/it_is_not_sealed", []mutant{
			{"fits && policy.IsSealed(old.Leaf())", "fits"},
		}},
		group{"renew/issue.go", "./renew", "SealedDelegate", off("policy.IsSealed(v.Chain[top])")},
	)
}
