// Package mainjob_test runs the built programs beside real Nomad and Consul:
// a dead agent leaves DNS, checked with a certificate that can do nothing else.
package mainjob_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/test/rig"
)

// traceLogging sets the only log level at which Nomad logs a failed handshake.
const traceLogging = `log_level = "TRACE"`

// refusedHandshake is in Nomad's log once it has refused a certificate. Consul's TCP check
// leaves only "EOF" there.
const refusedHandshake = "tls: failed to verify certificate"

// dnsRemovalLimit is how soon a dead agent must be out of DNS.
const dnsRemovalLimit = 20 * time.Second

// startChecked bootstraps a node with the default checker, and then starts its programs and
// its agent, as a first boot does.
func startChecked(t *testing.T, n *rig.Node) (heartbeat *rig.Process) {
	t.Helper()
	flags := []string{"--ca-key", n.Nomad.CA.KeyFile}
	if consul := n.Nomad.Consul; consul.ACL {
		policy := n.Healthcert(t, "config", "consul-policy", "--nomad-config", n.Nomad.ConfigDir).Must(t)
		tokenFile := rig.Write(t, filepath.Join(rig.Dir(t), "token"), consul.Token(t, policy)+"\n")
		flags = append(flags, "--consul-token-file", tokenFile)
	}
	steps := n.Bootstrap(t, flags...).Must(t)
	n.StartGate(t)
	n.Healthcert(t, "renew").Start(t)
	heartbeat = rig.StartPrinted(t, steps, "heartbeat")
	n.Nomad.Start(t)
	return heartbeat
}

func TestDeadAgentLeavesDNS(t *testing.T) {
	t.Parallel()
	for name, secured := range map[string]bool{"open": false, "ACLs on and Consul on its own CA": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := rig.StartConsul(t, rig.ConsulOptions{ACL: secured, TLS: secured, NoScripts: true})
			_, err := consul.API().OK(http.MethodPut, "/v1/agent/service/register", `{"Name": "bystander", "Port": 1234}`)
			rig.Must(t, err)
			options := rig.NomadOptions{Name: "Server-1", ACL: secured, Consul: consul, ConsulToken: consul.NomadToken(t), Extra: traceLogging}
			server := rig.NewNomad(t, options)
			options.Name, options.Join = "client.rack_1", server
			client := rig.NewNomad(t, options)

			nodes := []*rig.Node{rig.NewNode(t, server), rig.NewNode(t, client)}
			for _, n := range nodes {
				startChecked(t, n)
				n.Nomad.AwaitHealthy(t)
			}

			present := rig.All(
				consul.Passing(2*4+2), // two on each of the agents' services, and one for each heartbeat
				consul.Resolves("http.nomad", server.HTTP), consul.Resolves("rpc.nomad", server.RPC),
				consul.Resolves("serf.nomad", server.Serf), consul.Resolves("nomad-client", client.HTTP))
			absent := func() error { return errors.Join(consul.Resolves("nomad")(), consul.Resolves("nomad-client")()) }
			rig.Eventually(t, "both agents are in DNS", present)

			server.Signal(t, syscall.SIGSTOP)
			client.Signal(t, syscall.SIGSTOP)
			rig.Within(t, dnsRemovalLimit, "frozen agents leave DNS", absent)
			rig.Must(t, consul.Resolves("bystander", 1234)())
			server.Signal(t, syscall.SIGCONT)
			client.Signal(t, syscall.SIGCONT)
			rig.Eventually(t, "woken agents return", present)
			rig.Lacks(t, server.Log()+client.Log(), refusedHandshake)

			client.Kill()
			rig.Within(t, dnsRemovalLimit, "the killed client leaves DNS", consul.Resolves("nomad-client"))
			rig.Must(t, consul.Resolves("http.nomad", server.HTTP)())
			server.Kill()
			rig.Within(t, dnsRemovalLimit, "the killed server leaves DNS", absent)
			rig.Must(t, consul.Resolves("bystander", 1234)())
			server.Start(t)
			server.AwaitHealthy(t)
			client.Start(t)
			rig.Eventually(t, "restarted agents return", present)
			rig.Lacks(t, server.Log()+client.Log(), refusedHandshake)

			for _, n := range nodes {
				rig.Eventually(t, "verify passes", n.Healthcert(t, "verify").ExitsWith(t, 0))
				rig.Eventually(t, "the control: a refusal does show in the log", n.Nomad.Logged(refusedHandshake))
			}
		})
	}
}

// The servers have no other way to find each other than Consul.
func TestLeaderlessServersStayInSerfAndElect(t *testing.T) {
	t.Parallel()
	consul, ca := rig.StartConsul(t, rig.ConsulOptions{NoScripts: true}), rig.NomadCA(t)
	start := func(name string) *rig.Node {
		n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{Name: name, CA: ca, Expect: 2, Consul: consul}))
		startChecked(t, n)
		return n
	}
	first := start("first")
	rig.Eventually(t, "the leaderless server is in serf.nomad, and not in http.nomad",
		rig.All(consul.Resolves("serf.nomad", first.Nomad.Serf), consul.Resolves("http.nomad")))
	first.Probe(t).Exits(t, 2, "unhealthy", "500", "No cluster leader")

	second := start("second")
	rig.Eventually(t, "the servers elect a leader", consul.Resolves("http.nomad", first.Nomad.HTTP, second.Nomad.HTTP))
}

func TestNomadAndConsulAreLeftAsTheyWere(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{NoScripts: true, OnlyPassing: true})
	nomad := rig.NewNomad(t, rig.NomadOptions{Consul: consul, AlsoClient: true, Extra: `consul { tags = ["blue"] }`})
	operators := rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir)
	inDNS := rig.All(
		consul.Resolves("blue.nomad", nomad.HTTP, nomad.RPC, nomad.Serf), consul.Resolves("nomad-client", nomad.HTTP))

	n := rig.NewNode(t, nomad)
	heartbeat := startChecked(t, n)
	nomad.AwaitHealthy(t)
	rig.Eventually(t, "one identity checks both halves", rig.All(consul.Passing(2*4+1), inDNS))
	rig.Equal(t, rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir), operators)

	rig.Throughout(t, "the agent is in DNS", inDNS)
	rig.Equal(t, heartbeat.Stop(t), 0)
	n.Healthcert(t, "down").Exits(t, 0, "heartbeat.env")
	rig.Eventually(t, "our checks are gone", consul.Passing(0))
	rig.Equal(t, rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir), operators)
	n.Healthcert(t, "bootstrap", "--undo").Must(t)
}
