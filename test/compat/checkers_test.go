package compat_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// generated names the file that set-up writes for each checker that presents an identity itself.
var generated = map[string]string{"haproxy": "haproxy.cfg", "blackbox": "blackbox.yml", "prometheus": "prometheus.yml"}

func servesKeys(publisher string) func() error {
	return rig.Client{Base: "http://" + publisher}.Answers("/.well-known/jwks.json", `"kid"`)
}

// opensWithGeneratedFile upgrades a node whose checker has a generated file, and sets it up again with no flags.
// The file must go on naming the gate.
func (n *node) opensWithGeneratedFile(t *testing.T, checker, gate string) {
	t.Helper()
	identities := n.identities(t)
	n.upgrade(t)
	n.healthcert("renew", "--once").Must(t)
	n.start(t)
	rig.Equal(t, n.identities(t), identities)
	if checker != "haproxy" { // verify may ask for the on_renew hook, which the next set-up adds
		n.awaitVerify(t)
	}

	n.healthcert("bootstrap").Must(t)
	rig.Equal(t, n.upAgain(t), checker)
	n.awaitVerify(t)
	_, port, _ := strings.Cut(gate, ":")
	rig.Contains(t, rig.Read(t, n.file(generated[checker])), port)
	if checker == "haproxy" { // the others may gain a group, which is a cause to issue again
		rig.Equal(t, n.identities(t), identities)
	}
}

func TestEachCheckerWithAGeneratedFileOpens(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	eachRelease(t, func(t *testing.T, release rig.Release) {
		for checker, file := range generated {
			t.Run(checker, func(t *testing.T) {
				t.Parallel()
				n := newNode(t, release, agent)
				n.setUp(t, "--ca-key", agent.CA.KeyFile, "--checker", checker)
				n.revokeIdentity(t)

				n.opensWithGeneratedFile(t, checker, n.GateAddress)
				n.obeysDenyList(t)

				n.stop(t)
				n.removes(t, removal(release), n.file(file))
				n.healthcert("status").Must(t)
				n.purge(t)
			})
		}
	})
}

func TestTheHTTPCheckerKeepsEveryStoredFlag(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t) // to give files to a group that is not ours
	const release, nogroup = rig.SecondRelease, "65534"
	n := newNode(t, release, rig.StartNomad(t, rig.NomadOptions{}))
	relay, identityCA := rig.Addr(t), rig.NewCA(t)
	allowed := identityUnder(t, newDelegate(t, release, identityCA, "lb-1"), "lb-1")
	stranger := identityUnder(t, newDelegate(t, release, identityCA, "lb-2"), "lb-2")
	n.setUp(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "http", "--relay-listen", relay, "--node", "chosen",
		"--group", nogroup, "--identity-ca", identityCA.CertFile, "--allow", "health=lb-1")
	n.revokeIdentity(t)
	const ownLine = "# The operator added this line.\n"
	rig.Write(t, n.Config, rig.Read(t, n.Config)+ownLine)
	identities := n.identities(t)
	rig.Contains(t, identities, "healthcert://chosen.global.nomad/health")

	flagsHold := func() {
		t.Helper()
		n.start(t)
		n.await(t, "the relay answers", rig.Client{Base: "http://" + relay}.Answers("/", "healthy"))
		n.awaitVerify(t)
		n.obeysDenyList(t)
		rig.Must(t, n.refuses(stranger, allowed)())
		rig.Equal(t, n.identities(t), identities)
		rig.Equal(t, groupOf(t, filepath.Join(n.Identity, "key.pem")), nogroup)
		rig.Contains(t, rig.Read(t, n.Config), ownLine)
		n.stop(t)
	}
	n.upgrade(t)
	flagsHold()
	n.healthcert("bootstrap").Must(t)
	flagsHold()
	rig.Equal(t, n.upAgain(t), "http")
	flagsHold()

	n.removes(t, []string{"down"}, n.file("relay.env"))
	n.healthcert("bootstrap").Must(t)
	flagsHold()
	n.purge(t)
}

func groupOf(t *testing.T, path string) string {
	t.Helper()
	info, err := os.Stat(path)
	rig.Must(t, err)
	return fmt.Sprint(info.Sys().(*syscall.Stat_t).Gid)
}

// startGateForLB starts a gate of today's that lets the host lb-1 in, in every role.
func startGateForLB(t *testing.T) *node {
	t.Helper()
	gate := newTodaysNode(t, rig.StartNomad(t, rig.NomadOptions{}))
	gate.bootstrap(t, "--ca-key", gate.Nomad.CA.KeyFile, "--checker", "http", "--relay-listen", rig.Addr(t),
		"--allow", "health=lb-1", "--allow", "metrics=lb-1", "--allow", "jwks=lb-1")
	gate.startGate(t)
	return gate
}

func TestAHostWithNoAgentOpens(t *testing.T) {
	t.Parallel()
	gate := startGateForLB(t)
	newHost := func(t *testing.T, release rig.Release) (host *node, delegate string) {
		host = newNode(t, release, gate.Nomad)
		host.hasAgent = false
		return host, newDelegate(t, release, gate.Nomad.CA, "lb-1")
	}

	for checker, file := range generated {
		t.Run(checker, func(t *testing.T) {
			t.Parallel()
			host, delegate := newHost(t, rig.SecondRelease)
			host.setUp(t, "--node", "lb-1", "--delegate", delegate, "--checker", checker, "--gate", gate.GateAddress)
			host.opensWithGeneratedFile(t, checker, gate.GateAddress)
			host.stop(t)
			host.removes(t, []string{"down"}, host.file(file))
			host.purge(t)
		})
	}

	t.Run("jwks", func(t *testing.T) {
		t.Parallel()
		host, delegate := newHost(t, rig.SecondRelease)
		publisher := publisherAddress(t)
		host.setUp(t, "--node", "lb-1", "--delegate", delegate,
			"--checker", "jwks", "--gate", gate.GateAddress, "--relay-listen", publisher)
		identities := host.identities(t)
		publishes := func() {
			t.Helper()
			host.start(t)
			host.await(t, "the publisher serves", servesKeys(publisher))
			host.awaitVerify(t)
			rig.Equal(t, host.identities(t), identities)
			host.stop(t)
		}
		host.upgrade(t)
		publishes()
		rig.Equal(t, host.upAgain(t), "jwks")
		publishes()
		host.removes(t, []string{"down"}, host.file("jwks.env"))
		host.purge(t)
	})

	// The first release had no set-up for such a host. Its manual gave this config to write.
	t.Run("a config written by hand", func(t *testing.T) {
		t.Parallel()
		host, delegate := newHost(t, rig.FirstRelease)
		rig.Write(t, host.Config, fmt.Sprintf(`
node      = "lb-1"
state_dir = "state"

agent {
  region  = "global"
  ca_file = %q
}

issuer "local" {
  cert_file = "%[2]s/cert.pem"
  key_file  = "%[2]s/key.pem"
}

identity "haproxy" {
  role = "health"
}
`, gate.Nomad.CAFile, delegate))
		host.healthcert("renew", "--once").Must(t)
		identities, dir := host.identities(t), filepath.Join(host.StateDir, "haproxy")

		host.upgrade(t)
		host.healthcert("renew", "--once").Must(t)
		rig.Equal(t, host.identities(t), identities)
		rig.Must(t, gate.admits(rig.LoadIdentity(t, dir))())
		host.healthcert("issue").Must(t)
		rig.Equal(t, host.identities(t) == identities, false)
		rig.Must(t, gate.admits(rig.LoadIdentity(t, dir))())
	})
}
