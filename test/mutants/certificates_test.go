package mutants_test

import "testing"

func TestEveryRuleOfTrustIsHeldByATest(t *testing.T) {
	const trust = "./internal/trust"
	assertCaught(t,
		group{"internal/trust/settings.go", trust, "TrustSettings", append(off("slices.ContainsFunc(settings.Reject, coversServers)", "settings.Trust != nil"),
			mutant{"oid == anyUsage", "false"},
		)},
		group{"internal/trust/set.go", trust, "OnlyARejection", []mutant{{"return s.rejected[string(r.der)]", "return false"}}},
		group{"internal/trust/unpack.go", trust, "StrayBundle", off("kind == system")},
		group{"internal/trust/certificate.go", trust, "AfterDamage|DamageIsFound|TestLimits", append(off("readfile.Limit(len(der)) > maxCertificate"),
			mutant{" && bytes.Equal(again, der)", " && again != nil"},
			mutant{"!c.namesItself()", "true"},
		)},
		group{"internal/trust/root.go", trust, "AfterDamage", []mutant{{"c.forJava = javaErr == nil", "c.forJava = true"}}},
		group{"internal/trust/pkcs12.go", trust, "PKCS12FromOpenSSL/a_key", []mutant{{"return nil, errStoreHasKey", "continue"}}},
		group{"internal/trust/pkcs12.go", trust, "Sizes|AChangedStore", off("len(parts) > maxParts", "failsMAC(data, password)")},
		group{"internal/trust/pkcs12.go", trust, "Bounded", []mutant{
			{"keyfile.CheckIterations(m.Iterations)", "nil"},
			{"keyfile.CheckIterations(pbmac1.KDF.Parameters.Iterations)", "nil"},
		}},
		group{"internal/trust/pkcs7.go", trust, "Sizes", off("len(list) == maxElements", "isStreamed(data)")},
	)
}

func TestEveryRuleOfKeysAndDelegatesIsHeldByATest(t *testing.T) {
	const keys, delegates = "./internal/pki/pemfile/keyfile", "./internal/pki/delegate"
	assertCaught(t,
		group{"internal/pki/pemfile/keyfile/pbes2.go", keys, "CostAndDamage", off("count > maxIterations", "p.N > maxScryptCost/p.R/p.P", "len(e.iv) != blockSize")},
		group{"internal/pki/pemfile/der.go", "./internal/pki/pemfile", "NumberOfBlocks", off("len(blocks) == maxBlocks")},
		group{"internal/pki/delegate/prove.go", delegates, "TestProve", []mutant{
			{"range r.Serve", "range r.Serve[:0]"},
			{" && !HasIssuer(cert, file)", " && true"},
			{"profile.Check(leaf.Chain, leaf.Key.Public(), roots, now)", "policy.Verified{Chain: leaf.Chain}, nil"},
		}},
		group{"internal/pki/delegate/files.go", delegates, "IsKept", append(off(
			"!pemfile.HasPublicKey(saved, key)", "!pemfile.HasSigned(ca.Leaf(), saved)", "!r.Scope.Covers(saved)", "!slices.Equal(saved.PermittedDNSDomains",
			"!slices.EqualFunc(saved.PermittedIPRanges", "saved.NotAfter.Sub(want.NotAfter)"),
			mutant{"policy.Verified{Chain: chain}.ValidAt(now)", "policy.Verified{}.ValidAt(now)"},
		)},
	)
}
