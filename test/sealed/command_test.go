package sealed_test

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/healthcert/healthcert/internal/pki/pemfile"
	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

func isSealed(t *testing.T, dir string) bool {
	t.Helper()
	chain, err := pemfile.Certificates(filepath.Join(dir, "cert.pem"))
	rig.Must(t, err)
	return policy.IsSealed(chain[0])
}

func signingRequest(t *testing.T, keyFile string) string {
	t.Helper()
	request := rig.Command(rig.Peer(t, "openssl"), "req", "-new", "-subj", "/CN=a", "-key", keyFile).Must(t)
	return rig.Write(t, filepath.Join(rig.Dir(t), "request"), request)
}

func TestWhatTheDelegateCommandSealsAndRefuses(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	request, out := signingRequest(t, rig.NewCA(t).KeyFile), filepath.Join(rig.Dir(t), "out")
	refuses := func(why string, flags ...string) {
		t.Helper()
		delegateWith(today(t), ca, out, flags...).Exits(t, 2, why)
	}
	refuses("--all-nodes")
	refuses("--all-nodes", "--all-nodes=false")
	refuses("--all-nodes", "--region", "eu", "--serve", "ca.example.com")
	refuses("not both", "--all-nodes", "--node", "a")
	for _, host := range []string{"127.0.0.1", "localhost", "server.global.corp", "eu.corp"} {
		refuses("pose as an agent", "--csr", request, "--region", "eu", "--serve", host)
	}
	_, err := os.Stat(out)
	rig.Fails(t, err, "no such file")

	seals := func(flags ...string) bool { return isSealed(t, makeDelegate(t, today(t), ca, flags...)) }
	rig.Equal(t, seals("--node", "a"), true)
	rig.Equal(t, seals("--all-nodes"), true)
	rig.Equal(t, seals("--csr", request), false)
	rig.Equal(t, seals("--csr", request, "--node", "a"), false)
	rig.Equal(t, seals("--csr", request, "--serve", "ca.example.com"), false)
	rig.Equal(t, seals("--all-nodes", "--serve", "ca.example.com"), false)
}

func TestTheDelegateCommandKeepsAnEarlierDelegate(t *testing.T) {
	t.Parallel()
	ca := rig.NewCA(t)
	earlier := makeDelegate(t, released(t), ca, "--node", "a")
	before := rig.Snapshot(t, earlier)
	delegateWith(today(t), ca, earlier, "--node", "a").Exits(t, 0, "unchanged", "not sealed", "new directory")
	rig.Equal(t, rig.Snapshot(t, earlier), before)

	sealed := makeDelegate(t, today(t), ca, "--node", "a")
	rig.Lacks(t, delegateWith(today(t), ca, sealed, "--node", "a").Exits(t, 0, "unchanged").Output(), "not sealed")
	request := signingRequest(t, filepath.Join(sealed, "key.pem"))
	delegateWith(today(t), ca, sealed, "--node", "a", "--csr", request).Exits(t, 1, "it is sealed")
}

func TestVerifyNotesAnEarlierDelegateWithTheCommandThatSeals(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	ca, installed := n.Nomad.CA, filepath.Join(n.StateDir, "delegate")
	n.Bootstrap(t, "--checker", "blackbox", "--delegate", makeDelegate(t, released(t), ca, "--node", "node-1")).Must(t)
	n.StartGate(t)
	report := n.Healthcert(t, "verify", "--all").Exits(t, 0, "note: the delegate is not sealed").Stdout

	commands := regexp.MustCompile(`run "(healthcert delegate .*)" with a new DIR, and run (.*) here`).
		FindStringSubmatch(report)
	fill := regexp.MustCompile(`--ca-cert FILE --ca-key FILE`)
	script := fill.ReplaceAllLiteralString(commands[1], "--ca-cert "+ca.CertFile+" --ca-key "+ca.KeyFile)
	path := "PATH=" + filepath.Dir(today(t)) + ":" + os.Getenv("PATH")
	rig.Command("sh", "-c", script+" && "+commands[2]).In(rig.Dir(t)).With(path).Must(t)
	rig.Equal(t, isSealed(t, installed), true)
	rig.Lacks(t, n.Healthcert(t, "verify").Must(t), "sealed")

	rig.Command(rig.Peer(t, "curl"), "--silent", "--show-error", "--fail", "--noproxy", "*",
		"--cacert", filepath.Join(n.Identity, "ca.pem"), "--cert", filepath.Join(n.Identity, "combined.pem"),
		"https://"+n.GateAddress+policy.Health.Path()).Exits(t, 0, `"ok":true`)

	n.Bootstrap(t, "--node-ca").Must(t)
	rig.Equal(t, isSealed(t, installed), false)
	rig.Eventually(t, "the gate trusts the node CA", n.Healthcert(t, "verify").ExitsWith(t, 0))
	rig.Lacks(t, n.Healthcert(t, "verify").Must(t), "sealed")
}

func TestASealedDelegateWorksAsAnIdentityCA(t *testing.T) {
	t.Parallel()
	n := rig.NewNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	other := rig.NewCA(t)
	trusted := makeDelegate(t, today(t), other, "--node", "node-1")
	n.Bootstrap(t, "--checker", "blackbox", "--delegate", trusted).Exits(t, 1, "does not chain")
	n.Bootstrap(t, "--checker", "blackbox", "--delegate", trusted,
		"--identity-ca", filepath.Join(trusted, "cert.pem")).Must(t)
	n.StartGate(t)
	n.Probe(t).Must(t)

	sibling := other.Delegate(t, "node-1").Identity(t, rig.Name(t, "node-1", policy.Health))
	assertRefuses(t, httpsAt(n.GateAddress, n.Nomad.CA), "an identity under another delegate of that CA", sibling)
}
