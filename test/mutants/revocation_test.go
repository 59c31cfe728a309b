//go:build mutants

package mutants_test

import "testing"

func TestEveryRuleOfRevocationIsHeldByATest(t *testing.T) {
	const lists, mirror = "./internal/pki/crl", "./internal/renewer/crlsync"
	assertCaught(t,
		group{"internal/pki/crl/crl.go", lists, ".", append(off("len(lists) > maxLists", "slices.ContainsFunc(l.Entries, namesAnotherCA)"),
			mutant{"ca.CheckCRLSignature(unread) == nil", "unread != nil"},
			mutant{"!bytes.Equal(findExtension(entry.Extensions, oidReason()), removeFromCRL)", "removeFromCRL != nil"},
		)},
		group{"internal/pki/crl/store.go", lists, ".", []mutant{
			{"listed && c.SignedBy(issuer)", "listed"},
			{"range len(chain) - 1", "range 1"},
			{"errs = append(errs, err)", "errs, known = append(errs, err), nil"},
		}},
		group{"internal/pki/crl/crl.go", mirror, ".", []mutant{{"byNumber = e.Number.Cmp(other.Number)", "_ = e"}}},
		group{"internal/renewer/crlsync/crlsync.go", mirror, "ABadSource|OneCRLIsKept", []mutant{
			{"list.Compare(own[i].Edition) <= 0", "false"},
			{"sha256.Sum256(list.Signer.RawSubjectPublicKeyInfo)", "sha256.Sum256(nil)"},
		}},
		group{"internal/renewer/crlsync/fetch.go", mirror, "ABadSource", off("readfile.Limit(len(data)) > crl.MaxSize")},
		group{"internal/renewer/crlsync/tidy.go", mirror, "Moving", []mutant{{"!s.IsUp()", "false"}, {"c.Compare(old.Edition) < 0", "false"}}},
		group{"renew/renew.go", "./renew", "OnACRL|IdentityCA", []mutant{
			{"!r.chainIsRevoked(s)", "true"},
			{" s.roots.Certs,", " s.anchors(),"},
		}},
	)
}
