//go:build system && linux

package deploy_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/healthcert/healthcert/policy"
	"github.com/healthcert/healthcert/test/rig"
)

// Nomad and Consul have their stock settings. Each step starts and ends with a node that is not set up.
func TestSystemStockNode(t *testing.T) {
	packages := release(t, "1.0.0")
	n := newLiveNode(t)
	rig.Write(t, n.Path("/etc/nomad.d/metrics.hcl"), "telemetry {\n  prometheus_metrics = true\n}\n")
	n.start(t)
	install(t, n.Machine, packages)
	files, consul := n.agentFiles(t), n.history(t, "consul")

	issuers := n.startIssuers(t)
	n.upWithEachIssuer(t, issuers)
	n.step(t, "a CA and a CRL at a public address", func(t *testing.T) { n.renewsInPublic(t, issuers) })
	n.step(t, "Consul and an HTTP check at once", n.servesTwoCheckers)
	n.step(t, "HAProxy, Prometheus and the key publisher on another host", n.servesAnotherHost)
	rig.Equal(t, n.agentFiles(t), files)
	rig.Equal(t, n.history(t, "consul"), consul)
}

// step runs a subtest, and then takes the node down and deletes its keys.
func (n liveNode) step(t *testing.T, name string, run func(*testing.T)) {
	t.Helper()
	t.Run(name, run)
	n.Sh(t, "systemctl start nomad; healthcert down --purge")
	rig.Eventually(t, "our checks are gone", n.unchecked)
	n.nothingRuns(t)
	rig.Equal(t, n.Sh(t, `grep -rl "PRIVATE KEY" /var/lib/healthcert || true`), "")
}

// issuers holds the flags of "up" for each issuer, by name.
type issuers map[string][]string

// startIssuers gives the node a delegate, and logins at a Vault and a step-ca. The Vault has a public address.
func (n liveNode) startIssuers(t *testing.T) issuers {
	t.Helper()
	n.Sh(t, `healthcert delegate --ca-cert /etc/nomad.d/tls/ca.pem --ca-key "$1" --node node-1 --out /root/delegate`,
		caKeyFile)
	// The renewer's sandbox hides /root.
	n.Sh(t, "mkdir -m 700 /etc/issuers")
	give := func(name, content string) string {
		deliver(t, n.Machine, "/etc/issuers/"+name, content)
		return "/etc/issuers/" + name
	}

	vault := rig.StartVault(t)
	vault.MountDelegate(t, "pki", n.ca)
	vault.EnableAuth(t, "approle", "approle")
	login := vault.AddAppRole(t, "approle", "node-1", "pki")
	login.RoleIDFile = give("role-id", rig.Read(t, login.RoleIDFile))
	login.SecretIDFile = give("secret-id", rig.Read(t, login.SecretIDFile))
	n.ReachInPublic(t, n.lan, "vault.test", strings.TrimPrefix(vault.URL, "https://"))
	fromTheNode := strings.NewReplacer("127.0.0.1", "vault.test", vault.CAFile, give("ca", rig.Read(t, vault.CAFile)))
	vaultBlock := fromTheNode.Replace(vault.IssuerBlock("pki", login.Block()))

	key, template := rig.NewProvisionerKey(t), rig.StepTemplate(t, rig.Grant(t, policy.Health))
	provisioner := rig.Provisioner{Name: "node-1", Key: key, Node: "node-1", Template: template}
	step := rig.StartStepCA(t, n.ca, n.ca.StepDelegate(t), provisioner)
	n.Lend(t, strings.TrimPrefix(step.URL, "https://"))
	stepBlock := fmt.Sprintf("issuer \"step-ca\" {\nurl = %q\nprovisioner = \"node-1\"\npassword_file = %q\n}\n",
		step.URL, give("password", rig.Read(t, key.PasswordFile)))

	return issuers{
		"a delegate": {"--delegate", "/root/delegate"},
		"Vault":      {"--issuer-config", give("vault.hcl", vaultBlock)},
		"step-ca":    {"--issuer-config", give("step.hcl", stepBlock)},
	}
}

func (n liveNode) healthcertUp(t *testing.T, flags ...string) rig.Cmd {
	return n.Command(t, append([]string{"healthcert", "up"}, flags...)...)
}

// upWithEachIssuer shows for each issuer that one "up" gives a checked node, whose agent leaves DNS when it is killed.
func (n liveNode) upWithEachIssuer(t *testing.T, issuers issuers, flags ...string) {
	t.Helper()
	for _, name := range []string{"no issuer flag", "a delegate", "Vault", "step-ca"} {
		n.step(t, "up with "+name, func(t *testing.T) {
			nomad := n.history(t, "nomad")
			stopPolling := rig.Throughout(t, "the agent is in DNS", n.inDNS)
			up := n.healthcertUp(t, append(issuers[name], flags...)...).Exits(t, 0, "with the checker consul")
			rig.Equal(t, up.Stderr, "")
			rig.Must(t, rig.All(n.checked, verifies(t, n.Machine))())
			rig.Equal(t, n.history(t, "nomad"), nomad)
			// Only the node CA is no child of the agent CA.
			chain := identityOf(t, n.Machine).Chain
			rig.Equal(t, chain[len(chain)-1].CheckSignatureFrom(n.ca.Leaf()) == nil, issuers[name] != nil)
			stopPolling()
			n.dropsAKilledAgent(t)
		})
	}
}

// dropsAKilledAgent kills the agent, which must leave DNS, and starts it again.
func (n liveNode) dropsAKilledAgent(t *testing.T) {
	t.Helper()
	killNomad(t, n.Machine)
	rig.Within(t, 10*time.Second, "the killed agent leaves DNS", n.consul.Resolves("nomad"))
	n.Sh(t, "systemctl start nomad")
	rig.Eventually(t, "the restarted agent returns", n.checked)
}

// A container in a user namespace cannot load the filter for IPAddressDeny, so this also asks systemd for the setting.
func (n liveNode) renewsInPublic(t *testing.T, issuers issuers) {
	var crl atomic.Value
	crl.Store(n.ca.CRL(t, 1))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = w.Write(crl.Load().([]byte)) // the renewer asks again
	}))
	t.Cleanup(server.Close)
	n.ReachInPublic(t, n.lan, "crl.test", server.Listener.Addr().String())
	source := strings.Replace(server.URL, "127.0.0.1", rig.PublicIP, 1)
	delegate := n.ca.Delegate(t, "lb-1")
	visitor := delegate.Identity(t, rig.Name(t, "lb-1", policy.Health))
	n.healthcertUp(t, append(issuers["Vault"], "--crl", source, "--allow", "health=lb-1")...).Must(t)
	for _, unit := range []string{"healthcert", "healthcert-renew"} {
		rig.Equal(t, property(t, n.Machine, unit, "IPAddressDeny"), "")
	}
	gate := rig.Client{Base: "https://" + rig.Loopback(n.Expose(t, 4649)), TLS: rig.TLSConfig(n.ca.Pool(), visitor)}
	admits := gate.Answers("/v1/agent/health")
	rig.Must(t, admits())

	first := identityOf(t, n.Machine).Leaf()
	rig.Edit(t, n.Path(configFile), "revocation {\n", "revocation {\n  interval = \"1s\"\n")
	n.Sh(t, "systemctl stop healthcert; rm -r /var/lib/healthcert/consul; systemctl start healthcert")
	rig.Eventually(t, "the unit gets a certificate", n.Command(t, "healthcert", "status").ExitsWith(t, 0))
	rig.Equal(t, identityOf(t, n.Machine).Leaf().Equal(first), false)

	crl.Store(n.ca.CRL(t, 2, delegate))
	rig.Eventually(t, "the gate obeys the CRL that the unit has fetched", func() error {
		if admits() == nil {
			return fmt.Errorf("it admits %s", visitor.Leaf().URIs)
		}
		return nil
	})
	rig.Eventually(t, "the node's own identity still works", rig.All(n.checked, verifies(t, n.Machine)))
}

// checkers runs an "up" that must change nothing, and returns the checkers that it reports.
func checkers(t *testing.T, m *rig.Machine) string {
	t.Helper()
	var result struct {
		Changed  bool
		Checkers []string
	}
	rig.Must(t, json.Unmarshal([]byte(m.Command(t, "healthcert", "up", "--json").Must(t)), &result))
	rig.Equal(t, result.Changed, false)
	return strings.Join(result.Checkers, " ")
}

func (n liveNode) servesTwoCheckers(t *testing.T) {
	balancer := rig.Client{Base: "http://" + rig.Loopback(n.Expose(t, 4652))}
	relays := balancer.Answers("/", "healthy")
	n.Sh(t, "healthcert up")
	rig.Equal(t, relays() == nil, false)
	n.healthcertUp(t, "--checker", "http").Exits(t, 0, "with the checkers consul and http")
	rig.Must(t, rig.All(n.checked, relays, verifies(t, n.Machine))())

	killNomad(t, n.Machine)
	rig.Within(t, 10*time.Second, "the killed agent leaves DNS", n.consul.Resolves("nomad"))
	rig.Fails(t, relays(), "503")
	n.Sh(t, "systemctl start nomad")
	rig.Eventually(t, "both see the agent return", rig.All(n.checked, relays))

	rig.Throughout(t, "the agent is in DNS", n.inDNS)
	processes := n.Sh(t, ourProcesses)
	n.Sh(t, "healthcert down --checker http")
	rig.Equal(t, relays() == nil, false)
	rig.Must(t, rig.All(n.checked, verifies(t, n.Machine))())
	rig.Equal(t, checkers(t, n.Machine), "consul")
	rig.Equal(t, n.Sh(t, ourProcesses), processes)

	n.Sh(t, "healthcert up --checker http")
	rig.Throughout(t, "the relay answers", relays)
	n.Sh(t, "healthcert down --checker consul")
	rig.Eventually(t, "Consul has nothing of ours", n.unchecked)
	rig.Must(t, inState(t, n.Machine, "inactive", "healthprobe-heartbeat")())
	rig.Must(t, verifies(t, n.Machine)())
	rig.Equal(t, checkers(t, n.Machine), "http")
}
