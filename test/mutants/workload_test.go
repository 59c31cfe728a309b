package mutants_test

import "testing"

func TestEveryRuleOfTheKeyPublisherIsHeldByATest(t *testing.T) {
	const publisher = "./internal/probe/jwks"
	assertCaught(t,
		group{"internal/probe/fetch.go", publisher, ".", append(off("protocol.ResultOf(reply.Header) != protocol.FromAgent"),
			mutant{"[]string{name}", `[]string{name, "client.global.nomad"}`},
			mutant{"!strings.HasPrefix(c.ServerName, prefix)", "false"},
		)},
		group{"internal/probe/jwks/publisher.go", publisher, ".", []mutant{
			{"reply.Status != http.StatusOK", "false"},
			{"!json.Valid(reply.Body)", "json.Valid(nil)"},
			{"p.first.Store(int64(i))", "_ = i"},
		}},
		group{"internal/probe/jwks/plain.go", publisher, "Flags|Systemd", off(
			"!address.IP.IsLoopback()", "address.Port >= FirstOpenPort", "address.Port >= firstOpen",
		)},
		group{"internal/gate/handler.go", "./internal/gate", "JWKSRole", []mutant{
			{"!slices.Contains(role.Paths(), path)", "!slices.Contains(append(policy.JWKS.Paths(), role.Path()), path)"},
		}},
	)
}
