package mutants_test

import "testing"

func TestEveryRuleOfATrustDirectoryIsHeldByATest(t *testing.T) {
	const trust = "./internal/trust"
	assertCaught(t,
		group{"internal/trust/memory.go", trust, "BeingWritten|ARemovedRoot|ABrokenFile", []mutant{
			{piece: "s.options.now.Sub(since) >= m.grace"},
			{"maps.Copy(s.roots, kept.roots)", "_ = kept"},
			{"isBroken && (isReadable || readable.isEmpty())", "isBroken || isReadable"},
			{"isBroken || noteMissing(der)", "noteMissing(der)"},
		}},
		group{"internal/trust/set.go", trust, "ARemovedRoot|NoOutputFeeds", []mutant{
			{"!meansNoCertificate(err)", "true"},
			{piece: "s.options.output.contains(f.path)"},
		}},
		group{"internal/trust/list.go", trust, "NoOutputFeeds", []mutant{
			{" || atomicdir.IsGeneration(name)", " || false"},
		}},
		group{"internal/trust/content.go", trust, "WhatOpenSSLFinds", off("!f.isHashedNameOf(found.root, b)")},
		group{"internal/file/atomicdir/inspect.go", trust, "RepairsACrash", off("!wanted[name]")},
	)
}
