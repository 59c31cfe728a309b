package mutants_test

import "testing"

func TestEveryRuleOfRevocationIsHeldByATest(t *testing.T) {
	const lists, mirror, gate = "./internal/pki/revocation", "./internal/renewer/crlsync", "./internal/gate"
	assertCaught(t,
		group{"internal/pki/revocation/crl.go", lists, "CRL|Issuers|Critical|Algorithm|WhichEntries", append(off(
			"len(lists) > maxCRLsInFile", "list.unsupported != nil", "e.Critical", "len(der) > maxPartSize",
			"entry.SerialNumber.Sign() < 0", "bytes.Equal(valueOf(entry.Extensions, reasonCode), removeFromCRL)",
			"isPEM && hasAnotherEncoding(data)"),
			mutant{"if err == nil {\n\t\t\treturn ca, nil", "if true {\n\t\t\treturn ca, nil"},
			mutant{"cmp.Or(l.unsupported, checkExtensions(entry.Extensions))", "cmp.Or(l.unsupported)"},
			mutant{"errors.Is(err, x509.ErrUnsupportedAlgorithm)", "false"},
		)},
		group{"internal/pki/revocation/store.go", lists, "AnEntryReaches|Damage|Copies", append(off(
			"isShort(chain[0].SerialNumber)", "!isInChain", "signer.Damage != nil && known != nil",
			"s.old.lists(serial, key)", "hasNewline && ", "signer != nil && signer.Damage != nil"),
			mutant{"keys := slices.Collect(maps.Keys(s.signers))", "var keys []KeyID"},
			mutant{"above := chain[1:]", "above := chain"},
			mutant{" && pemfile.HasSigned(signer.Cert, top)", " && (pemfile.HasSigned(signer.Cert, top) || true)"},
			mutant{"!bytes.Equal(data[len(body):], digestLine(body))", "body == nil"},
		)},
		group{"internal/pki/revocation/store_edit.go", lists, "Limited|WhichEntries|Damage", []mutant{
			{"merge(stored.serials, missing[:added])", "missing[:added]"},
			{"max(limit-stored.Len(), 0)", "limit"},
		}},
		group{"internal/pki/revocation/serial.go", lists, "WhichEntries", off("n.BitLen() > maxSerialBits")},
		group{"internal/pki/revocation/serial.go", lists, "AnEntryReaches", []mutant{{"maxCollidingBits = 64", "maxCollidingBits = 65"}}},
		group{"internal/pki/revocation/migrate.go", lists, "Copies", append(off(
			"bytes.Contains(migrated, []byte(digest))", "s.wasRead && !s.old.isMigrated"),
			mutant{"KeyIDOf(stored.signer) == key", "true"},
			mutant{"list, _ = parseCRL(", "list, _ = VerifyCRL("},
		)},
		group{"internal/gate/store.go", gate, "Store|Migration", append(off("r.config.HasRevocationBlock && !r.store.WasRead()"),
			mutant{"r.config.HasRevocationBlock && ", "true && "},
			mutant{"r.isOwn(chain[0])", "true"},
			mutant{"r.isOwn(chain[0])", "false"},
			mutant{"err := r.store.Check(chain); err != nil", "err := error(nil); err != nil"},
		)},
		group{"internal/gate/parts.go", gate, "MovingTheState", off("err == nil && denied.Len() == 0")},
		group{"internal/renewer/crlsync/crlsync.go", mirror, "Forget|ALoss", []mutant{
			{"m.restore(editor)", "_ = m.restore"},
			{"last.store == store.Digest()", "store.Len() >= 0"},
			{"if len(listed) > 0 {", "if false {"},
		}},
		group{"internal/renewer/crlsync/fetch.go", mirror, "ABadSource", off("readfile.Limit(len(data)) > revocation.MaxCRLSize")},
		group{"internal/renewer/crlsync/record.go", mirror, "AddUp|HasAFault|ALoss", append(off(
			"c.Compare(newest.Edition) < 0", "errors.Is(failure, errNotStored)", "earlier.Compare(c.Edition) > 0"),
			mutant{"!c.IsDelta() && ", "true && "},
			mutant{"!wasSeenBefore", "(wasSeenBefore || true)"},
		)},
		group{"internal/renewer/crlsync/status.go", mirror, "AddUp|HasAFault|ALoss", append(off(
			"len(latest) == 0 && ", "!slices.ContainsFunc(newest, hasFullCRL)", "slices.ContainsFunc(newest, isLost)",
			"c.IsDelta() && i >= 0", "len(latest) > 0"),
			mutant{"!n.inUse[c.Signer]", "false"},
		)},
		group{"internal/renewer/crlsync/signers.go", mirror, "StaysKnown", off("stored.Cert != nil")},
		group{"internal/node/package.go", "./internal/node", "TheGate", []mutant{
			{"isMigrated || ", "isMigrated || true || "},
			{"p.gateSettings().HasRevocationBlock", "false"},
		}},
		group{"renew/issue.go", "./renew", "OnACRL|IdentityCA|NewIssuer", append(off("r.chainIsRevoked(s)", `ca.ID != ""`),
			mutant{" s.roots.Certs,", " s.anchors(),"},
		)},
	)
}
