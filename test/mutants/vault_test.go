package mutants_test

import "testing"

func TestEveryRuleOfTheVaultIssuerIsHeldByATest(t *testing.T) {
	const vault = "./issuer/vault"
	assertCaught(t,
		group{"issuer/vault/session.go", vault, "RealVault/a_login_of", []mutant{{piece: `auth.Accessor != ""`}, {`if auth.Accessor != ""`, "if true"}}},
		group{"issuer/vault/login.go", vault, "ACustomLogin", off("answer.RawError")},
		group{"issuer/vault/id.go", vault, "TheID", []mutant{{`"vault.AppRole"`, `"vault.Approle"`}}},
		group{"internal/render/caconfig/vault.go", vault, "RealVault/a_credential_is_confined", []mutant{
			{`"alt_names"            = [""]`, `"alt_names" = []`},
			{`"ip_sans"              = [""]`, `"ip_sans" = []`},
		}},
		group{"internal/network/failover.go", "./internal/network", "Failover", []mutant{
			{piece: "slices.Contains(f.failed, address)"},
			{"!f.latestDialFailed()", "true"},
			{`f.current, f.failed = "", nil`, `f.current = ""`},
		}},
	)
}
