package bounds_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/internal/file/readfile"
	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/test/rig"
)

func TestStatusListsEverySerialThatOpensAGate(t *testing.T) {
	n := newNode(t)
	first := n.serial()
	n.run("issue").Must(t)
	second := n.serial()
	n.run("status").Exits(t, 0, second, "the earlier certificate "+first+" is still valid")
	rig.Contains(t, strings.Join(strings.Fields(n.run("status", "--json").Must(t)), ""), fmt.Sprintf(`"live_serials":[%q,%q]`, second, first))
	n.run("revoke", "--serial", first).Must(t)
	rig.Lacks(t, n.run("status").Must(t), first)
}

func TestRevokeSaysWhenDamageHidesEarlierCertificates(t *testing.T) {
	n := newNode(t)
	reissue := func() (earlier, current string) {
		earlier = n.serial()
		n.run("issue").Must(t)
		return earlier, n.serial()
	}
	earlier, current := reissue()
	n.run("revoke", "consul").Exits(t, 0, "denied "+earlier, "denied "+current)

	earlier, current = reissue()
	rig.Write(t, filepath.Join(n.Identity, "current/meta.json"), `{"format":1,"earl`)
	n.run("revoke", "consul").Exits(t, 1, "denied "+current, "consul: issued", "may have other certificates that are still valid", "meta.json is damaged")
	rig.Lacks(t, rig.Read(t, n.path("state/denied")), earlier)

	// The successor has a whole meta.json, which remembers that serials were lost.
	n.run("status").Exits(t, 0, "whose serials were lost")
	n.run("revoke", "consul").Exits(t, 0, "whose serials were lost")
}

func TestRevokingASerialSaysWhenDamageHidesOthersOnItsKey(t *testing.T) {
	n := newNode(t)
	revokeOverDamage := func() rig.Cmd {
		n.run("issue").Must(t)
		rig.Write(t, filepath.Join(n.Identity, "current/meta.json"), "")
		return n.run("revoke", "--serial", n.serial())
	}
	revokeOverDamage().Must(t) // no other certificate has its key
	rig.Edit(t, n.Config, `identity "consul" {`, "identity \"consul\" {\n  reuse_key = true")
	revokeOverDamage().Exits(t, 1, "denied ", "may have other certificates that are still valid")
}

func TestRevokeKeepsTheDenyListReadable(t *testing.T) {
	n := newNode(t)
	denied := rig.Write(t, n.path("state/denied"), "#"+strings.Repeat("x", int(readfile.MaxDenyList)-5)+"\n")
	n.run("revoke", "--serial", "0a").Must(t) // which fills it to the last byte
	before := rig.Snapshot(t, denied)
	n.run("revoke", "--serial", "0b").Exits(t, 1, "would pass the limit of 16 MiB", "nothing was denied")
	rig.Equal(t, rig.Snapshot(t, denied), before)
	n.StartGate(t)
}

func TestAnIdentityFromALaterReleaseIsLeftAlone(t *testing.T) {
	n := newNode(t)
	meta, generation := filepath.Join(n.Identity, "current/meta.json"), filepath.Join(n.Identity, "current")+"/"
	good := rig.Read(t, meta)
	for _, later := range []string{strings.Replace(good, `"format":1`, `"format":2`, 1), `{"format": 3, "earlier": "of another type"}`} {
		rig.Write(t, meta, later)
		before := rig.Snapshot(t, generation)
		for _, command := range [][]string{{"issue"}, {"renew", "--once"}, {"status"}} {
			n.run(command...).Exits(t, 1, "from a later release; upgrade healthcert")
		}
		rig.Equal(t, rig.Snapshot(t, generation), before)
	}
	rig.Write(t, meta, good)
	n.run("issue").Must(t)
}

func TestALinkIsWrittenThrough(t *testing.T) {
	n := newNode(t)
	rig.Edit(t, n.Config, "gate {", "renew { metrics_textfile = \"metrics.prom\" }\ngate {")
	rig.Write(t, n.path("shared/denied"), "01\n")
	for link, target := range map[string]string{"state/denied": "../shared/denied", "metrics.prom": "shared/metrics.prom", "fleet.crl": n.path("shared/fleet.crl")} {
		rig.Must(t, os.Symlink(target, n.path(link)))
	}
	n.run("revoke", "--serial", "0a").Must(t)
	rig.Equal(t, rig.Read(t, n.path("shared/denied")), "01\n0a\n")
	n.run("renew", "--once").Must(t)
	rig.Contains(t, rig.Read(t, n.path("shared/metrics.prom")), "healthcert_identity_valid")
	n.run("revoke", "--crl", n.path("fleet.crl"), "--new", "--ca-cert", n.ca.CertFile, "--ca-key", n.ca.KeyFile).Must(t)
	rig.Contains(t, rig.Read(t, n.path("shared/fleet.crl")), "X509 CRL")
}

func TestBootstrapWritesTheConfigThroughALink(t *testing.T) {
	n, bootstrap := newSetUp(t)
	bootstrap().Must(t)
	kept := filepath.Join(rig.Dir(t), "kept.hcl")
	rig.Must(t, os.Rename(n.Config, kept))
	rig.Must(t, os.Symlink(kept, n.Config))
	bootstrap("--node", "renamed").Must(t)
	rig.Contains(t, rig.Read(t, kept), `"renamed"`)
}

func TestAStateDirectoryThatIsClosedToTheGroup(t *testing.T) {
	rig.NeedRoot(t)
	n, bootstrap := newSetUp(t)
	const user, group = 61001, 61002
	rig.Must(t, os.Mkdir(n.StateDir, 0o700))
	setUp, before := bootstrap("--checker", "haproxy", "--group", fmt.Sprint(group)), rig.Snapshot(t, n.Dir)
	_, fix, _ := strings.Cut(setUp.Exits(t, 1, "cannot enter "+n.StateDir).Stderr, "fix: ")
	rig.Equal(t, rig.Snapshot(t, n.Dir), before)
	rig.Command("sh", "-c", strings.Split(fix, "\n")[0]).Must(t)
	setUp.Must(t)
	rig.Command("cat", filepath.Join(n.Identity, "key.pem")).As(user, group).Must(t)

	rig.Lacks(t, n.Healthcert(t, "status").Must(t), "cannot enter")
	rig.Must(t, os.Chmod(n.StateDir, 0o700))
	n.Healthcert(t, "status").Exits(t, 0, "cannot enter "+n.StateDir)
}

func TestWhatACrashLeftOfACheckersFileIsRemoved(t *testing.T) {
	n, bootstrap := newSetUp(t)
	setUp := bootstrap("--checker", "haproxy")
	setUp.Must(t)
	backup := rig.Write(t, filepath.Join(n.Dir, ".haproxy.cfg20300131"), "the operator's")
	for _, command := range []rig.Cmd{setUp, n.Healthcert(t, "bootstrap", "--undo")} {
		rig.Write(t, filepath.Join(n.Dir, ".haproxy.cfg5577006791947779410"), "half written")
		command.Must(t)
		rig.Equal(t, len(filesWith(t, n.Dir, "half written")), 0)
	}
	rig.Equal(t, rig.Read(t, backup), "the operator's")
}

func TestAReplacedDelegatesKeyIsGone(t *testing.T) {
	n, bootstrap := newSetUp(t)
	bootstrap().Must(t)
	key := rig.Read(t, filepath.Join(n.StateDir, "delegate/key.pem"))
	rig.Equal(t, len(filesWith(t, n.StateDir, key)), 1)
	bootstrap("--node", "renamed").Exits(t, 0, "the delegate in")
	rig.Equal(t, len(filesWith(t, n.StateDir, key)), 0)

	rig.Write(t, filepath.Join(n.StateDir, "delegate/gen-0123456789abcdef/key.pem"), key) // as the first release left it
	bootstrap().Must(t)
	rig.Equal(t, len(filesWith(t, n.StateDir, key)), 0)
}

func TestADecomposedAccentIsRefusedBeforeAnythingIsWritten(t *testing.T) {
	n, bootstrap := newSetUp(t)
	before := rig.Snapshot(t, n.Dir)
	decomposed, composed := filepath.Join(n.Dir, "cafe\u0301"), filepath.Join(n.Dir, "caf\u00e9")
	for _, flags := range [][]string{{"--state-dir", decomposed}, {"--crl", decomposed}, {"--gate-listen", "unix://" + decomposed}} {
		bootstrap(append(flags, "--checker", "haproxy")...).Exits(t, 2, `cafe\u0301" has a decomposed accent`)
		rig.Equal(t, rig.Snapshot(t, n.Dir), before)
	}
	bootstrap("--state-dir", composed, "--checker", "haproxy").Must(t)
}

func TestTheCopierTakesOnlyAKeyWhoseCertificateVerifies(t *testing.T) {
	n := newNode(t)
	copier := rig.Program(t, "healthgate", "--config", n.Config, "--copy-to", n.path("copies")).Start(t)
	copier.Await(t, "the agent's pair is copied", copier.Logged("agent.pem"))
	forged := rig.Cert{}.Agent(t, "server.global.nomad")
	rig.Must(t, pemfile.WritePair(forged.Pair, n.path("forged.pem"), n.path("forged-key.pem")))
	rig.Write(t, n.Config, strings.NewReplacer(n.agent.CertFile, "forged.pem", n.agent.KeyFile, "forged-key.pem").Replace(rig.Read(t, n.Config)))
	rig.Within(t, promptly, "the forged pair is refused", copier.Logged("unknown authority"))
	rig.Equal(t, len(filesWith(t, n.path("copies"), "PRIVATE KEY")), 0)

	// The config can name another CA too. So the unit must hide the keys that are not the agent's.
	rig.Contains(t, rig.Read(t, filepath.Join(rig.Root(), "deploy/systemd/healthgate-keys.service")), "\nInaccessiblePaths=-/var/lib/healthcert/secrets -/etc/healthcert/secrets -/var/lib/healthcert/delegate\n")
}

func TestTheStatusFileOfAFormerSourceIsRemoved(t *testing.T) {
	n := newNode(t)
	statusFiles := func() int {
		n.run("renew", "--once").Must(t)
		found, _ := filepath.Glob(n.path("state/.crl/*.json"))
		return len(found)
	}
	const both, one = "revocation { crl = [\"a.crl\", \"b.crl\"] }\n", "revocation { crl = [\"a.crl\"] }\n"
	rig.Edit(t, n.Config, "gate {", both+"gate {")
	rig.Equal(t, statusFiles(), 2)
	rig.Edit(t, n.Config, both, one)
	rig.Equal(t, statusFiles(), 1)
	rig.Edit(t, n.Config, one, "")
	rig.Equal(t, statusFiles(), 0)
}

func TestAHooksDaemonOutlivesTheCommand(t *testing.T) {
	n := newNode(t)
	rig.Write(t, n.path("hook"), `cd "$(dirname "$0")"
(for _ in $(seq 600); do [ -e go ] && break; sleep 0.1; done; seq 100000 && echo more >&2 && touch alive) &`)
	n.SetIdentity(t, fmt.Sprintf(`on_renew = ["sh", %q]`, n.path("hook")))
	n.run("issue").Must(t)
	rig.Write(t, n.path("go"), "")
	rig.Within(t, promptly, "the daemon has written, and lives", func() error {
		_, err := os.Stat(n.path("alive"))
		return err
	})
}
