package mutants_test

import "testing"

func TestEveryRuleOfAVaultCredentialIsHeldByATest(t *testing.T) {
	const vault, revoking = "./issuer/vault", "RealVault/revoke_is_denied"
	assertCaught(t,
		group{"internal/render/caconfig/vault.go", vault, revoking, []mutant{{"if g.Revoke", "if true"}}},
		group{"issuer/vault/session.go", vault, revoking, []mutant{{"&& !isLoginError", "|| isLoginError"}}},
		group{"issuer/vault/clientcert.go", vault, "AMissingClientCertificate", off("!c.wasRequested.Load()")},
		group{"internal/config/vaultclient.go", "./internal/config", "Which", []mutant{
			{"httpsHostPort(vault), httpsHostPort(u)", "vault.Hostname(), u.Hostname()"},
			{piece: `u.Scheme != "https"`},
			{piece: "v != nil && v.Auth.Method == AuthCert"},
		}},
	)
}
