package check_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

const heartbeat = "healthprobe heartbeat"

func TestVerifyWithTheHeartbeat(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: true})
	n := newNode(t, startRegistered(t, rig.NomadOptions{Consul: consul}))
	n.useVariables(t, append(consulVariables(consul), "SSL_CERT_FILE="+consul.CA.CertFile)...)
	policy := n.leastPolicy(t)
	token := consul.Token(t, policy)
	n.setUp(t, tokenFlag(t, token))
	n.startGate(t)
	n.says(t, "http.nomad", "fail", "without our verdict")
	running := n.start(t, heartbeat)
	n.awaitWell(t)

	t.Log("verify and status change nothing, and show no token.")
	before := rig.Snapshot(t, n.Dir, n.nomadConfig, consul.ConfigDir)
	rig.Lacks(t, n.healthcert(t, "verify", "--all").Must(t), token)
	rig.Lacks(t, n.healthcert(t, "status").Must(t), "out of date")
	rig.Equal(t, rig.Snapshot(t, n.Dir, n.nomadConfig, consul.ConfigDir), before)

	t.Log("The heartbeat runs on earlier settings, and then stops.")
	tokenFile := rig.Write(t, filepath.Join(n.Dir, "token"), token)
	n.setUp(t, "--consul-token-file", tokenFile)
	n.says(t, "settings", "fail", "systemctl restart healthprobe-heartbeat")
	running.Stop(t)
	n.says(t, "service healthcert", "fail", "has stopped")
	n.start(t, heartbeat)
	n.awaitWell(t)

	t.Log("Nomad's config is edited.")
	for edit, words := range map[string][]string{
		`consul { tags = ["blue"] }`:               {"tags", "blue"},
		`consul { server_service_name = "hashi" }`: {"service name", "is nomad", "hashi"},
		`advertise { http = "127.0.0.2" }`:         {"is 127.0.0.1", "127.0.0.2"},
		`client { enabled = true }`:                {"no http.nomad-client"},
	} {
		n.editNomad(t, "%s", edit)
		n.says(t, "Nomad's registration", "fail", words...)
	}
	n.editNomad(t, `client { enabled = true }`)
	n.healthcert(t, "status").Exits(t, 0, "heartbeat.env is out of date")
	port := rig.Port(t)
	n.editNomad(t, `ports { http = %d }`, port)
	n.says(t, "compare healthcert.hcl", "fail", "address", rig.Loopback(port))
	n.healthcert(t, "status", "--json").Exits(t, 0, `"ok": true`, rig.Loopback(port))
	n.editNomad(t, "")

	t.Log("The token is deleted, and then too weak.")
	consul.DeleteToken(t, token)
	n.says(t, "token", "fail", "does not know the token in "+tokenFile)
	rig.Write(t, tokenFile, consul.Token(t, `service_prefix "" { policy = "read" } node_prefix "" { policy = "read" }`))
	n.says(t, "token", "fail", `write the service "nomad"`)
	token = consul.Token(t, policy)
	rig.Write(t, tokenFile, token)
	n.awaitWell(t)

	t.Log("Consul stops, and comes back with its internal routes blocked.")
	consul.Kill()
	n.says(t, "catalog", "fail", "Consul does not answer", "systemctl start consul")
	rig.Write(t, filepath.Join(consul.ConfigDir, "block.hcl"), `http_config { block_endpoints = ["/v1/internal"] }`)
	consul.Start(t)
	n.willSay(t, "token", "skipped", "does not say")
	rig.Equal(t, accepts(t, n.up(t)), "")
	consul.DeleteToken(t, token)
	n.says(t, "token", "fail", "does not know")
	refuses(t, n.up(t), "does not know")
}

// TestConsulAtItsDefaultAddress has an agent with no consul block, which advertises an IPv6 address in capitals.
func TestConsulAtItsDefaultAddress(t *testing.T) {
	rig.NeedRoot(t) // only root has a network namespace of its own
	t.Parallel()
	rig.Command(rig.Peer(t, "ip"), "address", "replace", "fd00:9::1/128", "dev", "lo").Must(t)
	agent := rig.NewNomad(t, rig.NomadOptions{ACL: true})
	rig.Must(t, os.Remove(filepath.Join(agent.ConfigDir, "consul.hcl")))
	rig.Write(t, filepath.Join(agent.ConfigDir, "zy.hcl"), `advertise { http = "FD00:9::1" }`)
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	consul.Kill()
	_, port, _ := strings.Cut(consul.Address, ":")
	rig.Edit(t, filepath.Join(consul.ConfigDir, "consul.hcl"), "http = "+port, "http = 8500")
	consul.Address = "127.0.0.1:8500"
	agent.Start(t)
	agent.AwaitHealthy(t)

	t.Run("any sign of a Consul that is down stops up", func(t *testing.T) { testSignsOfConsul(t, agent) })

	t.Log("With no sign of Consul, the checker is http.")
	assumed, chosen := newNode(t, agent), newNode(t, agent)
	assumed.setUp(t, "--relay-listen", rig.Addr(t))
	chosen.setUp(t, "--relay-listen", rig.Addr(t), "--checker", "http")
	for _, n := range []*node{assumed, chosen} {
		n.startGate(t)
		n.start(t, "healthprobe relay")
		n.awaitWell(t)
	}

	t.Log("Nomad is told of a Consul elsewhere, which verify may not ask.")
	for _, n := range []*node{assumed, chosen} {
		n.editNomad(t, `consul { address = %q }`, rig.Addr(t))
	}
	assumed.says(t, "catalog", "fail", "no sign of Consul", "adds the checker consul")
	chosen.healthcert(t, "verify").Must(t)
	assumed.editNomad(t, "")
	chosen.editNomad(t, "")

	t.Log("Consul starts.")
	consul.Start(t)
	assumed.says(t, "catalog", "fail", "no sign of Consul", "adds the checker consul")
	chosen.healthcert(t, "verify").Must(t)
	agent.Stop(t) // Nomad would register by itself, but only after 30 s
	agent.Start(t)
	rig.Eventually(t, "Nomad registers itself", consul.Resolves("nomad", agent.HTTP, agent.RPC, agent.Serf))
	agent.AwaitHealthy(t)

	t.Log("With ACLs off, there is no warning about a token.")
	rig.Equal(t, accepts(t, newNode(t, agent).dryRun(t)), "")

	t.Log("A plain up adds the checker consul.")
	checkers := func(n *node) string {
		r := n.healthcert(t, "up", "--no-start", "--json").Exits(t, 0)
		n.printed = r.Stderr
		return fmt.Sprint(outcomeOf(t, r).Checkers)
	}
	rig.Equal(t, checkers(chosen), "[http]")
	rig.Equal(t, checkers(assumed), "[http consul]")
	n := assumed
	running := n.start(t, heartbeat)
	n.awaitWell(t)

	t.Log("Addresses are compared as addresses.")
	for _, same := range []string{"fd00:9:0:0::0001", fmt.Sprintf("[Fd00:9::1]:%d", agent.HTTP)} {
		n.editNomad(t, `advertise { http = %q }`, same)
		n.says(t, "Nomad's registration", "pass")
	}
	n.editNomad(t, `advertise { http = "FD00:9::2" }`)
	n.says(t, "Nomad's registration", "fail", "address")
	n.editNomad(t, "")

	t.Log("The heartbeat cannot tell how the agent is.")
	n.Gate.Kill()
	n.willSay(t, "http.nomad", "fail", "cannot tell", "gate")
	running.Stop(t)

	t.Run("Nomad's user names another address", n.keepsSecretsFromNomadsUser)
}

func testSignsOfConsul(t *testing.T, agent *rig.Nomad) {
	const down = "Consul does not answer at 127.0.0.1:8500"
	m := newMachine(t, agent)
	up := m.up(t, "--dry-run")
	rig.Equal(t, fmt.Sprint(outcomeOf(t, up.Exits(t, 0)).Checkers), "[http]")

	refuses(t, up.With("PATH="+path(t)+":"+filepath.Dir(rig.Peer(t, "consul"))), down, "consul is installed")
	refuses(t, m.up(t, "--consul-config-dir", rig.Dir(t)), down, "--consul-config-dir is given")
	refuses(t, m.up(t, tokenFlag(t, "token")), down, "--consul-token-file is given")
	m.installUnit(t, "consul.service")
	refuses(t, up, down, "consul.service is installed")
	m.writeNomad(t, "nomad.env", "CONSUL_HTTP_TOKEN=x")
	refuses(t, up, down, "Nomad's settings mention Consul")
	m.writeNomad(t, "nomad.env", "")
	m.editNomad(t, "consul {}")
	refuses(t, up, down, "Nomad's settings mention Consul")
	accepts(t, m.up(t, "--checker", "http"))
}
