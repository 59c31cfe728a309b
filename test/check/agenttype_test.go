package check_test

import (
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestAGateOfTheOtherTypeOfAgent(t *testing.T) {
	t.Parallel()
	agent := rig.StartNomad(t, rig.NomadOptions{})
	server, client := newNode(t, agent), newNode(t, rig.StartNomad(t, rig.NomadOptions{Name: "node-2", Join: agent}))
	for _, n := range []*node{server, client} {
		n.setUp(t, "--checker", "blackbox", "--ca-key", agent.CA.KeyFile, "--allow", "health=lb-1", "--allow", "metrics=lb-1")
		n.startGate(t)
	}
	const health, metrics = "GET /v1/agent/health", "GET /v1/metrics"

	for kind, request := range map[string]string{"haproxy": health, "blackbox": health, "prometheus": metrics} {
		t.Run(kind, func(t *testing.T) {
			host := newNode(t, agent)
			setUp := func(gates ...string) {
				host.healthcert(t, append([]string{
					"up", "--no-start", "--state-dir", host.StateDir, "--agent-ca", agent.CAFile, "--node", "lb-1",
					"--ca-key", agent.CA.KeyFile, "--checker", kind, "--group", strconv.Itoa(os.Getegid()),
				}, gates...)...).Must(t)
				host.healthcert(t, "renew", "--once").Must(t)
			}
			setUp("--gate", server.GateAddress)
			host.says(t, request, "pass", "200")

			setUp("--gate", server.GateAddress, "--gate", client.GateAddress)
			fix := host.says(t, request, "fail", "a client's gate", "only the name server.global.nomad")
			rig.Contains(t, fix, "leave it out of --gate", "--agent-type client --gate "+client.GateAddress)

			t.Log("The remedy works for a host that asks only clients.")
			setUp("--gate", client.GateAddress)
			fix = host.says(t, request, "fail", "a client's gate")
			host.shell(t, strings.Split(fix, `"`)[1]).Must(t)
			setUp()
			host.healthcert(t, "verify").Must(t)
			_, printConfig, _ := strings.Cut(fix, "for the clients: ")
			rig.Contains(t, host.shell(t, printConfig).Must(t), "client.global.nomad", client.GateAddress)
		})
	}

	t.Log("On a client, set-up's config is for clients.")
	client.setUp(t, "--gate", client.GateAddress)
	client.says(t, health, "pass", "200")
	client.setUp(t, "--gate", server.GateAddress)
	rig.Contains(t, client.says(t, health, "fail", "a server's gate", "client.global.nomad"), "--agent-type server")
}
