package compat_test

import (
	"errors"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

// The agent is a lone server, so it has the services http, rpc and serf.
const (
	services = 3
	// The checker consul has two checks on each service, and one on its own.
	heartbeatChecks = 2*services + 1
)

func inDNS(agent *rig.Nomad) func() error {
	return agent.Consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf)
}

// startRegistered starts a Consul, and an agent that has registered itself there.
func startRegistered(t *testing.T, o rig.ConsulOptions) *rig.Nomad {
	t.Helper()
	consul := rig.StartConsul(t, o)
	agent := rig.StartNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t)})
	rig.Eventually(t, "Nomad registers itself", inDNS(agent))
	return agent
}

// tokenFile returns a file with a token of the policy that the release prints.
func (n *node) tokenFile(t *testing.T) string {
	t.Helper()
	rules := n.healthcert("config", "consul-policy", "--nomad-config", n.Nomad.ConfigDir).Must(t)
	return rig.Write(t, filepath.Join(rig.Dir(t), "token"), n.Nomad.Consul.Token(t, rules))
}

// startRetired returns a running node that a release has set up with a retired checker, before Nomad's first start.
func startRetired(t *testing.T, release rig.Release, checker string) *node {
	t.Helper()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	n := newNode(t, release, rig.NewNomad(t, rig.NomadOptions{Consul: consul}))
	flags := []string{"--ca-key", n.Nomad.CA.KeyFile, "--checker", checker}
	if checker == "consul-http" {
		flags = append(flags, "--relay-listen", rig.Addr(t))
	}
	n.bootstrap(t, flags...)
	n.revokeIdentity(t)
	n.Nomad.Start(t)
	n.Nomad.AwaitHealthy(t)
	n.start(t)
	consul.Reload(t)
	n.await(t, "the release's checks pass", rig.All(consul.Passing(services), inDNS(n.Nomad)))
	return n
}

// retiredFiles returns the files of a retired checker, apart from the one in Consul's directory.
func (n *node) retiredFiles(checker string) []string {
	return map[string][]string{
		"consul-script": {n.dropIn()},
		"consul-ttl":    {n.file("heartbeat.env")},
		"consul-http":   {n.dropIn(), n.file("relay.env")},
	}[checker]
}

// eachRetiredChecker runs a parallel subtest on a running node, for each retired checker of each release.
func eachRetiredChecker(t *testing.T, test func(t *testing.T, n *node, checker string)) {
	eachRelease(t, func(t *testing.T, release rig.Release) {
		for _, checker := range []string{"consul-script", "consul-ttl", "consul-http"} {
			t.Run(checker, func(t *testing.T) {
				t.Parallel()
				test(t, startRetired(t, release, checker), checker)
			})
		}
	})
}

func TestARetiredCheckerKeepsWorkingUntilDown(t *testing.T) {
	t.Parallel()
	eachRetiredChecker(t, func(t *testing.T, n *node, checker string) {
		consul, identities := n.Nomad.Consul, n.identities(t)
		peersFiles := rig.Snapshot(t, n.Nomad.ConfigDir, n.consulDir)

		n.upgrade(t)
		n.start(t)
		n.awaitVerify(t)
		n.obeysDenyList(t)
		n.healthcert("bootstrap").Must(t)
		rig.Equal(t, n.identities(t), identities)
		n.healthcert("bootstrap", "--delegate", newDelegate(t, n.release, n.Nomad.CA, "node-1")).Must(t)
		rig.Equal(t, rig.Snapshot(t, n.Nomad.ConfigDir, n.consulDir), peersFiles)
		n.awaitVerify(t)
		n.await(t, "the healthy agent is in DNS", inDNS(n.Nomad))

		// A Consul that holds the release's last verdicts looks well too, so show that the verdicts change.
		n.Nomad.Kill()
		n.await(t, "the dead agent leaves DNS", consul.Resolves("nomad"))

		n.stop(t)
		n.removes(t, []string{"down"}, n.retiredFiles(checker)...)
		if exists(t, n.consulFile()) { // it has become the stand-in file
			rig.Lacks(t, rig.Read(t, n.consulFile()), "healthprobe", `"http":`)
		} else {
			rig.Eventually(t, "Consul has no check of ours", consul.Passing(0))
		}
		n.purge(t)
	})
}

func TestARetiredCheckerMovesToConsul(t *testing.T) {
	t.Parallel()
	eachRetiredChecker(t, func(t *testing.T, n *node, _ string) {
		identities := n.identities(t)
		n.upgrade(t)
		n.start(t)
		n.healthcert("up", "--no-start").Must(t)
		n.stop(t)
		n.start(t)
		n.awaitVerify(t)
		n.await(t, "the agent is in DNS", inDNS(n.Nomad))
		n.obeysDenyList(t)
		rig.Equal(t, n.upAgain(t), "consul")
		rig.Equal(t, n.identities(t), identities)
		rig.Equal(t, exists(t, n.dropIn()), false)
		rig.Equal(t, exists(t, n.file("relay.env")), false)
	})
}

// The token that consul-ttl needed cannot write the service healthcert.
func TestATTLHeartbeatKeepsItsVerdictsWithItsOldToken(t *testing.T) {
	t.Parallel()
	eachRelease(t, func(t *testing.T, release rig.Release) {
		n := newNode(t, release, startRegistered(t, rig.ConsulOptions{ACL: true}))
		consul := n.Nomad.Consul
		const rules = `service "nomad" { policy = "write" }`
		token := rig.Write(t, filepath.Join(rig.Dir(t), "token"), consul.Token(t, rules))
		n.bootstrap(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "consul-ttl", "--consul-token-file", token)

		// The release's heartbeat never ran, so every check here is from today's.
		n.upgrade(t)
		n.start(t)
		hasChecks := consul.API().Answers("/v1/health/checks/nomad", `"healthcert-`)
		n.await(t, "the heartbeat attaches", rig.All(hasChecks, inDNS(n.Nomad)))
		n.Nomad.Signal(t, syscall.SIGSTOP) // only a verdict notices this; a TCP check goes on passing
		n.await(t, "the frozen agent leaves DNS", consul.Resolves("http.nomad"))
	})
}

func TestTheConsulCheckerWithAKeyPublisherOpens(t *testing.T) {
	t.Parallel()
	n := newNode(t, rig.SecondRelease, startRegistered(t, rig.ConsulOptions{ACL: true, OnlyPassing: true}))
	consul, publisher := n.Nomad.Consul, publisherAddress(t)
	n.setUp(t, "--ca-key", n.Nomad.CA.KeyFile, "--checker", "consul", "--consul-token-file", n.tokenFile(t))
	n.healthcert("up", "--no-start", "--checker", "jwks", "--relay-listen", publisher).Must(t)
	n.revokeIdentity(t)
	works := rig.All(consul.Passing(heartbeatChecks), servesKeys(publisher))
	n.start(t)
	n.await(t, "the release's programs work", works)
	identities := n.identities(t)
	rig.Throughout(t, "the agent is in DNS", inDNS(n.Nomad))

	n.upgrade(t)
	n.start(t)
	n.await(t, "the stored arguments work", works)
	n.awaitVerify(t)
	n.obeysDenyList(t)

	n.healthcert("bootstrap").Must(t)
	rig.Equal(t, n.upAgain(t), "consul")
	n.stop(t)
	n.start(t)
	n.await(t, "the rewritten arguments work", works)
	n.awaitVerify(t)
	rig.Equal(t, n.identities(t), identities)

	n.stop(t)
	n.removes(t, []string{"down"}, n.file("heartbeat.env"), n.file("jwks.env"))
	rig.Eventually(t, "Consul has nothing of ours", rig.All(consul.Passing(0), consul.Resolves("healthcert")))
	n.purge(t)
}

func TestAStandInFileStaysUntilNomadRegistersItself(t *testing.T) {
	t.Parallel()
	n := startRetired(t, rig.SecondRelease, "consul-script")
	n.healthcert("up", "--no-start", "--checker", "consul").Must(t)
	standIn := rig.Read(t, n.consulFile())

	n.upgrade(t)
	n.start(t)
	n.awaitVerify(t)
	rig.Equal(t, n.upAgain(t), "consul")
	rig.Equal(t, rig.Read(t, n.consulFile()), standIn)
	n.await(t, "the stand-in keeps the agent in DNS", inDNS(n.Nomad))

	n.Nomad.Stop(t)
	n.Nomad.Start(t)
	n.Nomad.AwaitHealthy(t)
	n.await(t, "up removes the stand-in file", func() error {
		n.upAgain(t)
		if exists(t, n.consulFile()) {
			return errors.New("the file is still there")
		}
		return nil
	})
	n.await(t, "Nomad's own services are checked", rig.All(n.Nomad.Consul.Passing(heartbeatChecks), inDNS(n.Nomad)))
}
