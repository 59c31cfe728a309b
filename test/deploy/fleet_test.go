//go:build system && linux

package deploy_test

import (
	"crypto"
	"os"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// buildImage has Packer provision a booted machine, and returns it powered off.
func buildImage(t *testing.T, lan *rig.LAN, ca rig.Cert) *rig.Machine {
	t.Helper()
	image, key := rig.NewMachine(t, lan, "image"), filepath.Join(rig.Dir(t), "key")
	installAgents(t, image, ca)
	rig.Command(rig.Peer(t, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", key).Must(t)
	rig.Write(t, image.Path("/root/.ssh/authorized_keys"), rig.Read(t, key+".pub"))
	image.Boot(t)
	image.Sh(t, "systemctl start ssh; systemctl enable nomad consul")

	build := lan.Inside(t, packer(t, "build", "-var=host="+image.IP, "-var=ssh_private_key_file="+key, "-var=package="+release(t, "1.0.0")+".deb", "ssh"))
	const stray = "/etc/nomad.d/tls/agent-key.pem"
	deliver(t, image, stray, rig.Read(t, ca.NomadCert(t, "server").KeyFile))
	build.Exits(t, 1, "Every clone of this image would share", stray)
	rig.Must(t, os.Remove(image.Path(stray)))
	build.Exits(t, 0, "The image holds no key and no identity")
	image.PowerOff(t)
	rig.Equal(t, rig.Read(t, image.Path(argsFile)), "--issuer-config=/etc/healthcert/issuer.hcl\n")
	return image
}

// The clones have the node module's defaults, no consul block in Nomad's config, and a stock
// Consul, which has script checks off.
func TestSystemFleet(t *testing.T) {
	lan, ca, vault := rig.NewLAN(t), rig.NomadCA(t), rig.StartVault(t)
	image := buildImage(t, lan, ca)
	nodes := rig.Fields{"approle_nodes": []string{"node-1", "node-2", "node-3", "node-4", "node-5"}}
	logins := output[map[string]rig.Fields](t, provisionVault(t, vault, ca, nodes), "approle")

	const secretFile = "/var/lib/healthcert/secrets/" + odd
	cloneWith := func(t *testing.T, module workspace, name, kind string, variables rig.Fields) *rig.Machine {
		m := image.Clone(t, lan, name)
		m.Lend(t, vault.URL[len("https://"):])
		logins[name]["secret_id_file"] = secretFile
		variables["name"], variables["vault"], variables["approle"] = name, vaultVariable(t, vault), logins[name]
		module.apply(t, variables)
		m.SetUserData(t, output[string](t, module, "user_data"))
		deliverAgentCert(t, m, ca.NomadCert(t, kind))
		return m
	}
	clone := func(name, kind string, variables rig.Fields) *rig.Machine {
		return cloneWith(t, newWorkspace(t, "tofu", "node"), name, kind, variables)
	}
	deliverSecret := func(m *rig.Machine) {
		deliver(t, m, secretFile, vault.Wrap(t, "auth/healthcert-approle/role/"+m.Name+"/secret-id", nil))
	}
	server := clone("node-1", "server", rig.Fields{"commands": [][]string{{"touch", "/root/" + odd}}})
	client := clone("node-2", "client", rig.Fields{})
	makeServer(t, server)
	makeClient(t, client, server)

	// The server has its secret from the start. The client's arrives while it boots.
	deliverSecret(server)
	server.Boot(t)
	client.Boot(t)
	rig.Eventually(t, "first boot misses the secret", logged(t, client, "healthcert-bootstrap", "no such file"))
	rig.Must(t, inState(t, client, "inactive", "nomad", "consul")())
	deliverSecret(client)

	consul := server.Consul(t)
	// Each of the four services has two checks, and each heartbeat has one.
	healthy := rig.All(consul.Passing(10), consul.Resolves("http.nomad", 4646), consul.Resolves("nomad-client", 4646))
	rig.Eventually(t, "both nodes pass in Consul", healthy)
	server.Sh(t, `test -e "$1"`, "/root/"+odd)
	for _, m := range []*rig.Machine{server, client} {
		rig.Equal(t, identityOf(t, m).Leaf().URIs[0].String(), "healthcert://"+m.Name+".global.nomad/health")
		rig.Eventually(t, "the units run", inState(t, m, "active", "healthgate", "healthcert", "healthprobe-heartbeat"))
		rig.Eventually(t, "verify passes", m.Command(t, "healthcert", "verify").ExitsWith(t, 0))
		rig.Equal(t, m.Sh(t, "find /etc/nomad.d /etc/consul.d -name '*health*'"), "")
		// Each agent started once, after first boot.
		for _, unit := range []string{"nomad", "consul"} {
			rig.Equal(t, property(t, m, unit, "NRestarts"), "0")
			rig.Equal(t, changedAt(t, m, unit, "InactiveExit") >= changedAt(t, m, "healthcert-bootstrap", "ActiveEnter"), true)
		}
	}
	first := identityOf(t, client)
	rig.Equal(t, first.Key.Public().(interface{ Equal(crypto.PublicKey) bool }).Equal(identityOf(t, server).Key.Public()), false)

	// The Consul agent beside the killed one goes on running.
	killNomad(t, client)
	rig.Within(t, 10*time.Second, "the killed agent leaves DNS", consul.Resolves("nomad-client"))
	rig.Must(t, consul.Resolves("http.nomad", 4646)())
	client.Sh(t, "systemctl start nomad")
	rig.Eventually(t, "the restarted agent returns", healthy)

	client.PowerOff(t)
	rig.Eventually(t, "the client leaves DNS", consul.Resolves("nomad-client"))
	client.Boot(t)
	rig.Eventually(t, "it passes after a reboot", healthy)
	rig.Equal(t, identityOf(t, client).Leaf().Equal(first.Leaf()), true)
	rig.Equal(t, property(t, client, "healthcert-bootstrap", "ConditionResult"), "no")

	// The wrapping token is long spent, and the renewer logs in from its sandbox.
	client.Sh(t, "systemctl stop healthcert; rm -r /var/lib/healthcert/consul; systemctl start healthcert")
	rig.Eventually(t, "the renewer issues again", client.Command(t, "healthcert", "status").ExitsWith(t, 0))
	client.PowerOff(t)

	t.Run("a denied login holds up nothing, and heals", func(t *testing.T) {
		late := clone("node-3", "client", rig.Fields{})
		makeClient(t, late, server)
		rig.Write(t, late.Path("/etc/systemd/system/healthcert-bootstrap.service.d/hurry.conf"), "[Service]\nEnvironment=HEALTHCERT_PATIENCE=0\nRestartSec=3s\n")
		spent := vault.Wrap(t, "auth/healthcert-approle/role/node-3/secret-id", nil)
		vault.Write(t, "sys/wrapping/unwrap", rig.Fields{"token": spent})
		deliver(t, late, secretFile, spent)
		late.Boot(t)
		own := late.Consul(t).API()
		rig.Eventually(t, "Nomad starts unchecked", own.Answers("/v1/agent/services", "_nomad-client-"))
		for _, line := range []string{"sys/wrapping/lookup: refused: wrapping token is not valid or does not exist", "not enrolled; Nomad and Consul may start unchecked"} {
			rig.Must(t, logged(t, late, "healthcert-bootstrap", line)())
			rig.Contains(t, rig.Read(t, inRepo("docs/troubleshooting.md")), line)
		}
		rig.Lacks(t, late.Sh(t, "journalctl"), spent)

		nomad := property(t, late, "nomad", "MainPID")
		deliverSecret(late)
		rig.Eventually(t, "the heartbeat attaches its checks",
			own.Answers("/v1/agent/checks", "healthcert-verdict-client-", "healthcert-tcp-client-"))
		rig.Eventually(t, "first boot ends", inState(t, late, "active", "healthcert-bootstrap"))
		rig.Eventually(t, "verify passes", late.Command(t, "healthcert", "verify").ExitsWith(t, 0))
		rig.Equal(t, property(t, late, "nomad", "MainPID"), nomad)
	})

	t.Run("first boot with the checker http", func(t *testing.T) {
		m := clone("node-4", "client", rig.Fields{"checker": "http"})
		makeClient(t, m, server)
		deliverSecret(m)
		m.Boot(t)
		rig.Eventually(t, "the units run",
			inState(t, m, "active", "healthgate", "healthcert", "healthprobe-relay", "nomad", "consul"))
		rig.Eventually(t, "verify passes", m.Command(t, "healthcert", "verify").ExitsWith(t, 0))
		rig.Must(t, rig.Client{Base: "http://" + rig.Loopback(m.Expose(t, 4652))}.Answers("/")())
	})

	t.Run("a launch template from the release, which names consul-script", func(t *testing.T) {
		module := newWorkspace(t, "tofu", "node").ofRelease(t, rig.SecondRelease)
		m := cloneWith(t, module, "node-5", "client", rig.Fields{})
		deliverSecret(m)
		bootsToACheckedClient(t, m, server)
		rig.Contains(t, rig.Read(t, m.Path(argsFile)), "--checker=consul-script\n", "--group=consul\n")
		rig.Must(t, logged(t, m, "healthcert-bootstrap", "retired")())
		rig.Equal(t, m.Sh(t, "stat --dereference --format=%G /var/lib/healthcert/consul/key.pem"), "healthprobe")
	})

	t.Run("first boot with only --node-ca", func(t *testing.T) {
		m := image.Clone(t, lan, "node-6")
		rig.Write(t, m.Path(argsFile), "--node-ca\n")
		deliverAgentCert(t, m, ca.NomadCert(t, "client"))
		bootsToACheckedClient(t, m, server)
	})
}

// bootsToACheckedClient boots a clone as the server's only running client, and then kills its agent.
func bootsToACheckedClient(t *testing.T, m, server *rig.Machine) {
	t.Helper()
	makeClient(t, m, server)
	m.Boot(t)
	consul := server.Consul(t)
	hasChecks := consul.API().Answers("/v1/health/node/"+m.Name, "healthcert-verdict-client-", "healthcert-tcp-client-")
	rig.Eventually(t, "it is checked", rig.All(hasChecks, consul.Resolves("nomad-client", 4646), verifies(t, m)))
	rig.Equal(t, property(t, m, "consul", "NRestarts"), "0")
	// A release's user data brings the file that turns script checks on. First boot adds none.
	rig.Equal(t, m.Sh(t, "find /etc/nomad.d /etc/consul.d -name '*health*' -not -name '*-script-checks.hcl'"), "")
	killNomad(t, m)
	rig.Within(t, 10*time.Second, "the killed agent leaves DNS", consul.Resolves("nomad-client"))
}

// changedAt returns when a unit changed state, in microseconds.
func changedAt(t *testing.T, m *rig.Machine, unit, change string) int {
	t.Helper()
	at, err := strconv.Atoi(property(t, m, unit, change+"TimestampMonotonic"))
	rig.Must(t, err)
	return at
}
