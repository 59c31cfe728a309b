// Package mainjob_test runs the built programs beside real Nomad and Consul:
// a dead agent leaves DNS, checked with a certificate that can do nothing else.
package mainjob_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/healthcert/healthcert/internal/consul"
	"github.com/healthcert/healthcert/test/rig"
)

// traceLogging sets the only log level at which Nomad logs a failed handshake.
const traceLogging = `log_level = "TRACE"`

// dnsRemovalLimit is how soon a dead agent must be out of DNS.
const dnsRemovalLimit = 20 * time.Second

func TestDeadAgentLeavesDNS(t *testing.T) {
	t.Parallel()
	for name, secured := range map[string]bool{"open": false, "ACLs on and Consul on its own CA": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			consul := rig.StartConsul(t, rig.ConsulOptions{ACL: secured, TLS: secured})
			_, err := consul.API().OK(http.MethodPut, "/v1/agent/service/register", `{"Name": "bystander", "Port": 1234}`)
			rig.Must(t, err)
			options := rig.NomadOptions{Name: "Server-1", ACL: secured, Consul: consul, ConsulToken: consul.NomadToken(t), Extra: traceLogging}
			server := rig.NewNomad(t, options)
			options.Name, options.Join = "client.rack_1", server
			client := rig.NewNomad(t, options)

			var flags []string
			if secured {
				token := consul.Token(t, `service "nomad" { policy = "write" } service "nomad-client" { policy = "write" } node_prefix "" { policy = "read" }`)
				flags = []string{"--consul-token-file", rig.Write(t, filepath.Join(rig.Dir(t), "token"), token+"\n")}
			}
			nodes := []*rig.Node{rig.NewNode(t, server), rig.NewNode(t, client)}
			for _, n := range nodes {
				n.Bootstrap(t, append(flags, "--ca-key", server.CA.KeyFile)...).Exits(t, 0, "Remaining steps")
				n.StartGate(t)
				n.Nomad.Start(t)
				n.Nomad.AwaitHealthy(t)
			}
			consul.Reload(t)

			present := func() error {
				return errors.Join(consul.Passing(4)(), consul.Resolves("http.nomad", server.HTTP)(), consul.Resolves("rpc.nomad", server.RPC)(),
					consul.Resolves("serf.nomad", server.Serf)(), consul.Resolves("nomad-client", client.HTTP)())
			}
			absent := func() error { return errors.Join(consul.Resolves("nomad")(), consul.Resolves("nomad-client")()) }
			rig.Eventually(t, "both agents are in DNS", present)

			server.Signal(t, syscall.SIGSTOP)
			client.Signal(t, syscall.SIGSTOP)
			rig.Within(t, dnsRemovalLimit, "frozen agents leave DNS", absent)
			rig.Must(t, consul.Resolves("bystander", 1234)())
			server.Signal(t, syscall.SIGCONT)
			client.Signal(t, syscall.SIGCONT)
			rig.Eventually(t, "woken agents return", present)
			rig.Lacks(t, server.Log()+client.Log(), "TLS handshake error")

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
			rig.Lacks(t, server.Log()+client.Log(), "TLS handshake error")

			for _, n := range nodes {
				n.Healthcert(t, "verify").Exits(t, 0, "in the catalog with its check")
				rig.Eventually(t, "the control: a refusal does show in the log", n.Nomad.Logged("TLS handshake error"))
			}
		})
	}
}

// The servers have no other way to find each other than Consul.
func TestLeaderlessServersStayInSerfAndElect(t *testing.T) {
	t.Parallel()
	consul, ca := rig.StartConsul(t, rig.ConsulOptions{}), rig.NomadCA(t)
	start := func(name string) *rig.Node {
		n := rig.NewNode(t, rig.NewNomad(t, rig.NomadOptions{Name: name, CA: ca, Expect: 2, Consul: consul}))
		n.Bootstrap(t, "--ca-key", ca.KeyFile).Must(t)
		n.StartGate(t)
		n.Nomad.Start(t)
		consul.Reload(t)
		return n
	}
	first := start("first")
	rig.Eventually(t, "the leaderless server is in serf.nomad", consul.Resolves("serf.nomad", first.Nomad.Serf))
	first.Probe(t).Exits(t, 2, "unhealthy", "500", "No cluster leader")
	rig.Must(t, consul.Resolves("http.nomad")())

	second := start("second")
	rig.Eventually(t, "the servers elect a leader", consul.Resolves("http.nomad", first.Nomad.HTTP, second.Nomad.HTTP))
}

func TestLeftoverAndUndo(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{})
	nomad := rig.StartNomad(t, rig.NomadOptions{Consul: consul, AlsoClient: true, Extra: `consul { tags = ["blue"] }`})
	own := consul.API().Answers("/v1/agent/services", "_nomad-server-", "_nomad-client-")
	rig.Eventually(t, "Nomad registers itself", own)
	operators := rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir)

	n := rig.NewNode(t, nomad)
	n.Bootstrap(t, "--ca-key", nomad.CA.KeyFile).Must(t)
	n.StartGate(t)
	consul.Reload(t)
	rig.Equal(t, registered(t, consul, "healthcert-"), registered(t, consul, "_nomad-"))
	n.Healthcert(t, "verify").Exits(t, 1, "registered without our check", "consul services deregister -id _nomad-")

	nomad.Stop(t)
	nomad.Start(t)
	rig.Eventually(t, "one identity checks both halves", consul.Passing(4))
	rig.Eventually(t, "verify passes", n.Healthcert(t, "verify").ExitsWith(t, 0))
	if own() == nil {
		t.Fatal("Nomad still registers itself")
	}

	rig.Edit(t, filepath.Join(consul.ConfigDir, "healthcert-node-1.json"), rig.Binary(t, "healthprobe"), "/gone/healthprobe")
	consul.Reload(t)
	rig.Eventually(t, "a check that cannot run is out of DNS", consul.Resolves("http.nomad"))
	n.Healthcert(t, "verify").Exits(t, 1, "Consul cannot run its check", "/gone/healthprobe")

	rig.Program(t, "healthcert", "--config", n.Config+".typo", "bootstrap", "--undo").Exits(t, 2, "no such file", "--state-dir")
	n.Healthcert(t, "bootstrap", "--undo").Exits(t, 0, "removed", "zz-healthcert.hcl")
	rig.Equal(t, rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir), operators)
	nomad.Stop(t)
	nomad.Start(t)
	consul.Reload(t)
	rig.Eventually(t, "Nomad registers itself again", own)
	rig.Eventually(t, "our checks are gone", consul.Passing(0))
	n.Healthcert(t, "bootstrap", "--undo").Exits(t, 0, "Nothing to undo")
}

// registered describes the local services whose IDs start with prefix.
func registered(t *testing.T, agent *rig.Consul, prefix string) string {
	t.Helper()
	body, err := agent.API().Get("/v1/agent/services")
	rig.Must(t, err)
	var services map[string]consul.Service
	rig.Must(t, json.Unmarshal([]byte(body), &services))
	var lines []string
	for id, s := range services {
		if strings.HasPrefix(id, prefix) {
			lines = append(lines, fmt.Sprintln(s.Service, s.Tags, s.Address, s.Port))
		}
	}
	rig.Equal(t, len(lines), 4)
	slices.Sort(lines)
	return strings.Join(lines, "")
}
