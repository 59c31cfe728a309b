package revocation_test

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// startGate returns a fleet of one node that obeys a CRL in a file, and admits lb-1.
func startGate(t *testing.T) (f fleet, list string) {
	t.Helper()
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	list = rig.Write(t, filepath.Join(rig.Dir(t), "fleet.crl"), n.Nomad.CA.CRL(t, 1))
	n.Bootstrap(t, "--node-ca", "--checker", "blackbox", "--allow", "health=lb-1", "--crl", list).Must(t)
	n.StartGate(t)
	return fleet{n}, list
}

func TestUpRefusesASourceThatGivesNoUsableCRL(t *testing.T) {
	t.Parallel()
	f, list := startGate(t)
	n, ca, dir := f[0], f[0].Nomad.CA, rig.Dir(t)
	forbidding := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) }))
	defer forbidding.Close()
	vault, stranger := ca.StepDelegate(t), rig.NewCA(t)
	fromVault := rig.Write(t, filepath.Join(dir, "vault.crl"), vault.CRL(t, 4))
	fromStranger := rig.Write(t, filepath.Join(dir, "stranger.crl"), stranger.CRL(t, 1))
	up := func(flags ...string) rig.Cmd {
		return n.Healthcert(t, append([]string{"up", "--no-start"}, flags...)...)
	}

	before := rig.Read(t, n.Config)
	for want, flags := range map[string][]string{
		"connection refused":         {"--crl", "http://" + rig.Addr(t)},
		"answered 403":               {"--crl", list, "--crl", forbidding.URL},
		"no such file":               {"--crl", filepath.Join(dir, "missing")},
		"holds no CRL":               {"--crl", ca.CertFile},
		"--crl-signer":               {"--crl", fromVault},
		"only a delta":               {"--crl", rig.Write(t, filepath.Join(dir, "delta.crl"), ca.DeltaCRL(t, 2, 1))},
		"that the gate still trusts": {"--crl", fromStranger, "--crl-signer", stranger.CertFile},
	} {
		up(flags...).Exits(t, 1, want)
		rig.Equal(t, rig.Read(t, n.Config), before)
	}
	up("--dry-run", "--crl", fromVault).Exits(t, 1, "gives no usable CRL")
	up("--crl", list, "--crl", fromVault, "--crl-signer", vault.CertFile).Exits(t, 0, "fetched       CRL number 4")

	// A source that the node has already never blocks another change.
	rig.Must(t, os.Remove(list))
	up("--crl", list, "--allow", "health=lb-2").Must(t)
}

func TestUpSaysWhichSourceItDrops(t *testing.T) {
	t.Parallel()
	f, list := startGate(t)
	n, other := f[0], rig.Write(t, filepath.Join(rig.Dir(t), "other.crl"), f[0].Nomad.CA.CRL(t, 2))
	const warning = "will no longer read the CRL"
	up := func(flags ...string) rig.Cmd {
		return n.Healthcert(t, append([]string{"up", "--no-start"}, flags...)...)
	}
	isSilent := func(c rig.Cmd) bool { return !strings.Contains(c.Exits(t, 0).Output(), warning) }

	up("--dry-run", "--crl", other).Exits(t, 0, warning+" at "+list, "to keep it, add --crl "+list)
	rig.Equal(t, isSilent(up("--crl", list, "--crl", other)), true)
	rig.Equal(t, isSilent(up()), true)
	up("--crl", other).Exits(t, 0, warning+" at "+list)
	n.Bootstrap(t, "--crl", list).Exits(t, 0, warning+" at "+other)
}

func TestVerifyFailsUntilASourceHasGivenACRL(t *testing.T) {
	t.Parallel()
	f, _ := startGate(t)
	n, late := f[0], filepath.Join(rig.Dir(t), "late.crl")
	n.Healthcert(t, "verify", "--all").Exits(t, 0, "it has CRL number 1")
	n.Bootstrap(t, "--crl", late).Exits(t, 0, "do not reach this node")
	n.Healthcert(t, "verify").Exits(t, 1, "never given a usable CRL")

	rig.Write(t, late, n.Nomad.CA.CRL(t, 2))
	n.Healthcert(t, "renew", "--once").Must(t)
	rig.Must(t, os.Remove(late))
	n.Healthcert(t, "renew", "--once").Must(t)
	n.Healthcert(t, "verify").Exits(t, 0, "warning  renewer, fetch", "the CRL from")

	files, err := filepath.Glob(filepath.Join(n.StateDir, ".crl", "*.revoked"))
	rig.Must(t, err)
	rig.Write(t, files[0], "")
	n.Healthcert(t, "verify").Exits(t, 1, "is damaged")

	// The renewer keeps what it can read of a damaged file, which is the quick way to a full one.
	rig.Command("sh", "-c", `seq 1000000 1499999 | sed 's/^/0/' >"$0"`, files[0]).Must(t)
	rig.Write(t, late, n.Nomad.CA.CRL(t, 3))
	n.Healthcert(t, "renew", "--once").Must(t)
	n.Healthcert(t, "verify").Exits(t, 1, "limit of 500000 entries")
	rig.Must(t, os.Remove(files[0]))
	n.Healthcert(t, "renew", "--once").Must(t)
	n.Healthcert(t, "verify", "--all").Exits(t, 0, "it has CRL number 3")
}

func TestRevokeOnAHostWithNoGateReplacesFirstAndNeverClaimsSuccess(t *testing.T) {
	t.Parallel()
	f, list := startGate(t)
	ca := f[0].Nomad.CA
	lb := newBalancer(t, f[0].Nomad, "lb-1", "--ca-key", ca.KeyFile)
	stolen := []rig.Cert{rig.LoadIdentity(t, lb.Identity)}
	lb.Healthcert(t, "issue").Must(t)
	stolen = append(stolen, rig.LoadIdentity(t, lb.Identity))

	rig.Edit(t, lb.Config, `["true"]`, `["false"]`)
	lb.Healthcert(t, "revoke", "haproxy").Exits(t, 1, "on_renew", "would lose every backend")
	stolen = append(stolen, rig.LoadIdentity(t, lb.Identity))
	rig.Edit(t, lb.Config, `["false"]`, `["true"]`)
	output := lb.Healthcert(t, "revoke", "haproxy").Exits(t, 1, "every gate still admits").Output()
	for _, identity := range stolen {
		rig.Must(t, f.admits(identity, true)())
	}

	page := rig.OpenPage(t, "revocation.md", ca)
	rig.Must(t, os.Symlink(list, filepath.Join(page.Dir, "fleet.crl")))
	printed := regexp.MustCompile(`(?m)^ +healthcert revoke --crl .*$`).FindAllString(output, -1)
	rig.Equal(t, len(printed), 1)
	rig.Command("sh", "-ec", printed[0]).In(page.Dir).With(page.Env...).Exits(t, 0, "entries: 3")
	f[0].Healthcert(t, "renew", "--once").Must(t)
	for _, identity := range stolen {
		rig.Eventually(t, "the gate refuses each earlier certificate", f.admits(identity, false))
	}
	current := rig.LoadIdentity(t, lb.Identity)
	rig.Must(t, f.admits(current, true)())

	rig.Lacks(t, output, "several CAs")

	// In a CA rotation, the serials may be under either root.
	rig.Edit(t, lb.Config, ca.CertFile, rig.Write(t, filepath.Join(lb.Dir, "both.pem"), rig.Read(t, ca.CertFile)+rig.Read(t, rig.NewCA(t).CertFile)))
	serial := serialOf(current.Leaf())
	lb.Healthcert(t, "revoke", "--serial", serial).Exits(t, 1, "haproxy: issued", "--serial "+serial, "several CAs")
}

func TestForgetAlsoClearsTheDenyList(t *testing.T) {
	t.Parallel()
	f, _ := startGate(t)
	n := f[0]
	identity := n.Nomad.CA.Delegate(t, "lb-1").Identity(t, rig.Name(t, "lb-1", policy.Health))
	forget := n.Healthcert(t, "revoke", "--forget", serialOf(identity.Leaf()))
	forget.Exits(t, 1, "is not revoked on this node")
	n.Healthcert(t, "revoke", "--serial", serialOf(identity.Leaf()), "--serial", "0a").Must(t)
	rig.Eventually(t, "the gate refuses it", f.admits(identity, false))
	forget.Exits(t, 0, "forgot")
	rig.Eventually(t, "the gate admits it again", f.admits(identity, true))
	rig.Equal(t, rig.Read(t, filepath.Join(n.StateDir, "denied")), "0a\n")
	n.Healthcert(t, "revoke", "blackbox", "--forget", "0a").Exits(t, 2, "cannot be combined")
}
