package mutants_test

import "testing"

func TestEveryRuleOfTrustIsHeldByATest(t *testing.T) {
	const trust, stores = "./internal/trust", "./internal/trust/pkcs"
	assertCaught(t,
		group{"internal/trust/settings.go", trust, "TrustSettings", append(off("slices.ContainsFunc(settings.Reject, coversServers)", "settings.Trust != nil"),
			mutant{"oid == anyUsage", "false"},
		)},
		group{"internal/trust/set.go", trust, "OnlyARejection", []mutant{{"return s.rejected[string(r.der)]", "return false"}}},
		group{"internal/trust/unpack.go", trust, "StrayBundle", off("k == system")},
		group{"internal/trust/certificate.go", trust, "AfterDamage|DamageIsFound|TestLimits", append(off("readfile.Limit(len(der)) > maxCertificate"),
			mutant{" && bytes.Equal(again, der)", " && again != nil"},
			mutant{"!c.namesItself()", "true"},
		)},
		group{"internal/trust/root.go", trust, "AfterDamage", []mutant{{"c.forJava = javaErr == nil", "c.forJava = true"}}},
		group{"internal/trust/pkcs/pkcs12.go", trust, "PKCS12FromOpenSSL/a_key", []mutant{{"return nil, ErrKey", "continue"}}},
		group{"internal/trust/pkcs/pkcs12.go", stores, "^Test", append(off("len(parts) > maxParts"), mutant{"fitsMAC(data, candidate)", "data != nil"})},
		group{"internal/trust/pkcs/mac.go", stores, "Bounded", []mutant{
			{"password.CheckIterations(m.Iterations)", "nil"},
			{"password.CheckIterations(params.Derivation.Parameters.Iterations)", "nil"},
		}},
		group{"internal/trust/pkcs/legacy.go", stores, "Bounded", []mutant{{"password.CheckIterations(params.Iterations)", "nil"}}},
		group{"internal/trust/pkcs/pkcs.go", stores, "Sizes", off("len(list) == maxElements")},
		group{"internal/trust/pkcs/pkcs7.go", stores, "Sizes", off("readfile.Limit(len(data)) > maxStreamed")},
	)
}

func TestEveryRuleOfKeysAndDelegatesIsHeldByATest(t *testing.T) {
	const keys, delegates = "./internal/pki/pemfile/keyfile", "./internal/pki/delegate"
	assertCaught(t,
		group{"internal/pki/pemfile/password/scheme.go", keys, "CostAndDamage", off("count > maxIterations", "p.N > maxScryptCost/p.R/p.P", "len(s.iv) != block.BlockSize()")},
		group{"internal/pki/pemfile/der.go", "./internal/pki/pemfile", "NumberOfBlocks", off("len(blocks) == maxBlocks")},
		group{"internal/pki/delegate/prove.go", delegates, "TestProve", []mutant{
			{"range r.Serve", "range r.Serve[:0]"},
			{" || HasIssuer(cert, file)", " || false"},
			{"profile.Check(leaf.Chain, leaf.Key.Public(), roots, now)", "policy.Verified{Chain: leaf.Chain}, nil"},
		}},
		group{"internal/pki/delegate/keep.go", delegates, "IsKept", append(off(
			"!public.Equal(saved.PublicKey)", "!HasIssuer(saved, ca.Chain[:1])", "!r.Scope.Covers(saved)", "!slices.Equal(saved.PermittedDNSDomains",
			"!slices.EqualFunc(saved.PermittedIPRanges", "saved.NotAfter.Sub(want.NotAfter)"),
			mutant{"policy.Verified{Chain: chain}.ValidAt(now)", "policy.Verified{}.ValidAt(now)"},
		)},
	)
}
