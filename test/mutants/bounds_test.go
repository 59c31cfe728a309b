package mutants_test

import "testing"

func TestEveryBoundIsHeldByATest(t *testing.T) {
	const denyList, identityDir, files = "./internal/pki/revocation", "./internal/pki/identitydir", "./internal/file/atomicfile"
	assertCaught(t,
		group{"internal/daemon/flags.go", "./internal/daemon", ".", append(off("v.given != nil"),
			mutant{`before != "" && `, ""})},
		group{"internal/file/stall/stall.go", "./internal/file/stall", ".", []mutant{
			{"max(h.lastTry.Sub(h.since), 4*patience)", "4*patience"},
			{"delete(hangs.byKey, key)", "_ = key"},
		}},
		group{"internal/file/watch/value.go", "./internal/file/watch", "Value", append(off("v.Partial"),
			mutant{"err == nil ||", "true ||"},
			mutant{"patience-time.Since(load.started)", "patience"})},
		group{"internal/file/readfile/readfile.go", "./internal/file/readfile", "Pipe", off("info.Mode().Type() == fs.ModeNamedPipe")},
		group{"internal/file/readfile/readfile.go", "./internal/file/readfile", "TakesThePlace", []mutant{{"stat.Ino", "0"}}},
		group{"internal/file/watch/value.go", "./internal/file/watch", "PileUp", []mutant{{"v.running == nil", "true"}}},
		group{"internal/file/watch/watch.go", "./internal/file/watch", ".", off("time.Now().Before(f.retryAt)", "errors.Is(failure, stall.ErrNoAnswer)")},
		group{"internal/file/atomicfile/link.go", files, ".", off("ok && stat.Uid != 0", "info.Mode().Type() != fs.ModeSymlink")},
		group{"internal/file/atomicfile/leftovers.go", files, ".", append(off("!found", "len(suffix) < fewestDigits"),
			mutant{">= minAge", ">= 0"})},
		group{"internal/pki/revocation/denylist.go", denyList, "Large|Pipe", append(off("err == nil && info.Mode().Type()"),
			mutant{"digest != c.digest", "true"},
			mutant{"digest != c.digest", "false"},
		)},
		group{"internal/pki/revocation/denylist_edit.go", denyList, "Limit", off("readfile.Limit(len(text)) > readfile.MaxDenyList")},
		group{"internal/pki/identitydir/meta.go", identityDir, "Meta|History|Later", off(
			"json.Unmarshal(data, &head) == nil", "slices.ContainsFunc(m.Earlier", "len(earlier) > MaxEarlier", "last.After(now)")},
		group{"internal/renewer/revoke.go", "./internal/renewer", ".", off("stored.Unlisted != nil")},
		group{"internal/config/hclfile/depth.go", "./internal/config", "Exhaust", append(off("len(open)+operators > maxDepth", "pieces > maxPieces"),
			mutant{"return checkJSONDepth(text)", "return nil"})},
		group{"internal/gate/callers.go", "./internal/gate", "LargeAnswer|HangUpDoNot", append(off("c.departed.Add(1) > maxConns", "time.Since(oldest.since) < fairTime"),
			mutant{"size += h.size", "_ = h"})},
		group{"internal/gate/keycopy/keycopy.go", "./internal/gate/keycopy", "OnlyAnAgent", []mutant{
			{"protocol.VerifyAgent(pair.Chain, pemfile.Pool(roots...), names)", "protocol.CheckAgentName(pair.Leaf(), names)"},
		}},
		group{"guard/internal/selfgate/selfgate.go", "./guard", "OurURI", off(`uri.Scheme == "healthcert"`)},
		group{"internal/probe/header.go", "./internal/probe", "FuzzHeaderFile", off(`(name == "Host" || name == "User-Agent")`)},
	)
}
