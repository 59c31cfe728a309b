package checkers_test

import (
	"errors"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/healthcert/healthcert/test/rig"
)

func TestConsul(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{ACL: true, TLS: true, NoScripts: true})
	nomad := rig.StartNomad(t, rig.NomadOptions{Consul: consul, ConsulToken: consul.NomadToken(t), AlsoClient: true})
	policy := rig.NewNode(t, nomad).Healthcert(t, "config", "consul-policy", "--nomad-config", nomad.ConfigDir).Must(t)
	token := consul.Token(t, policy)
	tokenFile := rig.Write(t, filepath.Join(rig.Dir(t), "it's a $token"), token+"\n")
	operators := rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir)
	s := newCheckedNode(t, nomad, "", "--checker", "consul", "--consul-token-file", tokenFile)
	rig.Equal(t, rig.Snapshot(t, nomad.ConfigDir, consul.ConfigDir), operators)
	rig.Lacks(t, s.steps+rig.Read(t, s.file("heartbeat.env")), "Restart Nomad", token, nomad.ConsulToken)

	inDNS := rig.All(consul.Resolves("nomad", nomad.HTTP, nomad.RPC, nomad.Serf), consul.Resolves("nomad-client", nomad.HTTP))
	healthy := rig.All(consul.Passing(9), inDNS)
	gone := rig.All(consul.Resolves("nomad"), consul.Resolves("nomad-client"))
	rig.Eventually(t, "Nomad registers itself", inDNS)
	s.Healthcert(t, "verify").Exits(t, 1, "healthprobe-heartbeat")

	// This token may read the services but not write them. Replacing its file is enough.
	rig.Write(t, tokenFile, consul.Token(t, `service_prefix "" { policy = "read" }`))
	heartbeat := s.startDaemon(t, "heartbeat")
	heartbeat.Await(t, "the heartbeat names the fault", heartbeat.Logged("Consul refuses the token"))
	rig.Write(t, tokenFile, token)
	rig.Eventually(t, "each service has a passing check", healthy)
	s.Healthcert(t, "renew").Start(t)
	rig.Eventually(t, "verify passes", s.Healthcert(t, "verify").ExitsWith(t, 0))

	s.rotate(t, "consul", 6, healthy)
	rig.Lacks(t, heartbeat.Log(), "cannot tell", "unhealthy", token)
	s.killAndRestart(t, healthy, gone)

	nomad.Stop(t)
	rig.Eventually(t, "a graceful stop takes the checks along", func() error {
		checks, err := consul.API().Get("/v1/agent/checks")
		if strings.Contains(checks, `"ServiceID":"_nomad-`) {
			return errors.New(checks)
		}
		return err
	})
	nomad.Start(t)
	rig.Eventually(t, "the checks are attached again", healthy)

	consul.Kill()
	heartbeat.Await(t, "the heartbeat misses Consul", heartbeat.Logged("cannot reach Consul"))
	s.Gate.Kill()
	consul.Start(t)
	rig.Eventually(t, "a restarted Consul hears of the dead gate, and keeps the agent",
		rig.All(consul.API().Answers("/v1/health/state/warning", "healthcert-heartbeat-node-1"), inDNS))
	s.StartGate(t)
	rig.Eventually(t, "the checks pass again", healthy)
}

// The second server is never started, so the first has no leader.
func TestConsulLeavesALeaderlessServerFindable(t *testing.T) {
	t.Parallel()
	consul := rig.StartConsul(t, rig.ConsulOptions{NoScripts: true})
	_, err := consul.API().OK(http.MethodPut, "/v1/agent/service/register",
		`{"ID": "_nomad-task-1", "Name": "web", "Port": 1234, "Tags": ["http"], "Meta": {"external-source": "nomad"}}`)
	rig.Must(t, err)
	nomad := rig.NewNomad(t, rig.NomadOptions{Consul: consul, Expect: 2})
	nomad.Start(t)
	newCheckedNode(t, nomad, "", "--checker", "consul").startDaemon(t, "heartbeat")

	rig.Eventually(t, "http is out of DNS, and rpc and serf are in", rig.All(
		consul.API().Answers("/v1/health/state/critical", "Nomad server health"),
		consul.API().Answers("/v1/agent/checks", "No cluster leader"),
		consul.API().Answers("/v1/health/state/passing", "Nomad server liveness"),
		consul.Resolves("nomad", nomad.RPC, nomad.Serf)))
	checks, err := consul.API().Get("/v1/agent/checks")
	rig.Must(t, err)
	rig.Lacks(t, checks, "_nomad-task-1")
	rig.Must(t, consul.Resolves("web", 1234)())
}

func TestConsulNeedsNomadToAdvertise(t *testing.T) {
	t.Parallel()
	nomad := rig.NewNomad(t, rig.NomadOptions{Extra: "consul { auto_advertise = false }"})
	bootstrap := rig.NewNode(t, nomad).Bootstrap(t, "--checker", "consul", "--ca-key", nomad.CA.KeyFile)
	bootstrap.Exits(t, 1, "extra.hcl turns consul.auto_advertise off", "Nothing was written")
	rig.Write(t, filepath.Join(nomad.ConfigDir, "extra.hcl"), "\n")
	bootstrap.Exits(t, 0, "heartbeat.env")
}
